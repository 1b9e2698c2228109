"""`random.multinomial` draws in proportion to the weights."""

import numpy as np
import pytest
from scipy import stats

import ingle
from ingle.random import multinomial

WEIGHTS = np.array([0, 1, 0, 3, 4, 0], np.float32)
DRAWS = 4000


def assert_drawn_with(classes, probabilities):
    counts = np.bincount(classes.ravel(), minlength=len(probabilities))
    possible = probabilities > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], probabilities[possible] * classes.size).pvalue > 1e-4


@pytest.mark.parametrize("scale", [1, 2.0**125, 2.0**-120])
def test_with_replacement(device, scale):
    device.seed(0)
    weights = ingle.asarray(np.stack([WEIGHTS, WEIGHTS[::-1]]) * np.float32(scale), device=device)
    first, second = multinomial(weights, DRAWS, replacement=True).numpy()
    assert_drawn_with(first, WEIGHTS / 8)
    assert_drawn_with(second, WEIGHTS[::-1] / 8)


def test_without_replacement(device):
    device.seed(0)
    weights = ingle.asarray(np.tile(WEIGHTS, (DRAWS, 1)), device=device)
    assert_drawn_with(multinomial(weights, 1).numpy(), WEIGHTS / 8)
    classes = multinomial(weights, 3).numpy()
    assert (np.sort(classes) == [1, 3, 4]).all()
    assert_drawn_with(classes[:, 0], WEIGHTS / 8)
    assert_drawn_with(classes[classes[:, 0] == 4, 1], np.array([0, 0.25, 0, 0.75, 0, 0]))


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("bad", [[0, 0], [1, -1], [1, np.nan], [1, np.inf]])
def test_weights_that_are_no_distribution(device, bad, replacement):
    weights = ingle.asarray([[1.0, 1.0], bad], device=device)
    with pytest.raises(ingle.IndexingError):
        multinomial(weights, 1, replacement).numpy()


def test_more_samples_than_classes():
    with pytest.raises(ingle.ArgumentError, match="3 of 2 classes"):
        multinomial(ingle.ones(2, device="flex"), 3)
