"""Samplers at extreme parameters, and with another library's order of arguments."""

import math

import numpy as np
import pytest

import ingle
from ingle import random
from ingle.nn import init


@pytest.mark.parametrize("logit", [-1e9, 1e9, -3.4e38, math.inf])
def test_categorical_is_even_among_equal_logits(device, logit):
    device.seed(0)
    logits = ingle.full((8000, 5), logit, device=device)
    logits[:, 4] = -math.inf
    counts = np.bincount(random.categorical(logits).numpy(), minlength=5)
    assert counts[4] == 0
    np.testing.assert_allclose(counts[:4], 2000, atol=160)


def with_bits(monkeypatch, bits):
    """Events of one in a billion can't be waited for."""

    def fixed(shape, device):
        return ingle.asarray(bits, dtype="uint32", device=device)

    monkeypatch.setattr("ingle.functions.random.random_bits", fixed)


def test_a_very_rare_class_can_win(device, monkeypatch):
    with_bits(monkeypatch, [[2**31, 2**32 - 1], [2**31, 2**32 - 100]])
    logits = ingle.asarray([[0.0, -20]] * 2, device=device)
    assert random.categorical(logits).tolist() == [1, 0]


def test_bernoulli_with_a_tiny_probability(device, monkeypatch):
    with_bits(monkeypatch, np.arange(1000))
    for p in (1e-8, ingle.asarray(1e-8, device=device)):
        assert random.bernoulli(1000, p, device=device).sum().item() == round(1e-8 * 2**32)


def test_randint_over_a_span_near_its_words_size(device):
    if not device.supports_dtype("uint64"):
        pytest.skip(f"{device} lacks uint64")
    device.seed(0)
    values = random.randint(9000, 0, 3 * 2**62, dtype="uint64", device=device).numpy()
    for thirds in (values >> 62, values % 3):
        np.testing.assert_allclose(np.bincount(thirds.astype(int)), 3000, atol=180)


def test_classes_must_fit_their_dtype():
    with pytest.raises(ingle.RangeError, match="299"):
        random.categorical(ingle.zeros(300, device="flex"), dtype="int8")


@pytest.mark.parametrize(
    ("mean", "std", "a", "b"),
    [
        (0, 1, -12, -9),
        (0, 1, 9, math.inf),
        (0, 1, -math.inf, -100),
        (5, 0.01, -2, 2),
        (0, 1, 5.1, 6),
        (0, 1, 5.3, 5.31),
    ],
)
def test_trunc_normal_in_a_far_tail(fresh_flex, mean, std, a, b):
    stats = pytest.importorskip("scipy.stats")
    fresh_flex.seed(0)
    x = ingle.zeros(5000, dtype="float64", device=fresh_flex)
    values = init.trunc_normal_(x, mean, std, a, b).numpy()
    expected = stats.truncnorm((a - mean) / std, (b - mean) / std, mean, std)
    assert stats.kstest(values, expected.cdf).pvalue > 0.01


def test_a_far_tail_in_float32(device):
    device.seed(0)
    values = init.trunc_normal_(ingle.zeros(20000, device=device), a=-12, b=-9).numpy()
    assert values.mean() == pytest.approx(-9.1085, abs=0.003)  # Four standard errors.


def test_a_sliver_of_a_normal_distribution_is_uniform(device):
    device.seed(0)
    values = init.trunc_normal_(ingle.zeros(5000, device=device), std=1e18).numpy()
    assert (values.mean(), values.std()) == pytest.approx((0, 4 / 12**0.5), abs=0.05)


@pytest.mark.parametrize(
    "call",
    [
        lambda: random.normal(0, 1, 5),
        lambda: random.normal(0, 0.02),
        lambda: random.normal(0.5, 1, 5),
        lambda: random.normal(0, 1, (2, 3)),
        lambda: random.normal(ingle.zeros(2), ingle.ones(2)),
        lambda: random.uniform(0, 1, 5),
        lambda: random.uniform(-1, 1, 5),
        lambda: random.uniform(1, 10, 5),
        lambda: random.randint(0, 5, 10),
        lambda: random.randint(1, 10, 5),
        lambda: random.randint(0, 10),
        lambda: random.randint(10, (3,)),
        lambda: random.bernoulli(0.3, 5),
        lambda: random.bernoulli(ingle.ones(2) / 2),
        lambda: random.sample(ingle.Distribution.default(), (3,)),
    ],
)
def test_another_librarys_order_is_refused(call):
    with pytest.raises(ingle.IngleError, match="the shape comes first") as caught:
        call()
    assert "(shape, " in str(caught.value)


def test_empty_draws_are_still_possible():
    for x in (random.normal(0), random.normal((0,), 1, 5), random.randint(0, 0, 5)):
        assert x.shape == (0,)
