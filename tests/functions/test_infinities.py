"""Where a formula would give NaN but the function has a limit, and where NaN must not vanish."""

import functools
from math import inf, log, nan

import numpy as np
import pytest

import ingle
from ingle import fft, linalg

GATED = {
    "gelu": ingle.gelu,
    "gelu_tanh": functools.partial(ingle.gelu, approximate="tanh"),
    "silu": ingle.silu,
    "mish": ingle.mish,
    "hardswish": ingle.hardswish,
}


@pytest.mark.parametrize("function", GATED.values(), ids=GATED)
def test_gated_activations_end_as_relu_does(device, function):
    x = ingle.asarray([-inf, -3e38, -1e20, 1e20, 3e38, inf], device=device)
    np.testing.assert_array_equal(function(x).numpy(), ingle.relu(x).numpy())
    assert ingle.grad(lambda x: function(x).sum())(x).tolist() == [0, 0, 0, 1, 1, 1]


def test_softsign(device):
    x = ingle.asarray([-inf, inf, nan], device=device)
    np.testing.assert_array_equal(ingle.softsign(x).numpy(), [-1, 1, nan])


def test_soft_targets_beside_a_masked_class(device):
    logits = ingle.asarray([[0, 0, -inf]], device=device)
    targets = ingle.asarray([[0.5, 0.5, 0]], device=device)
    value, slope = ingle.value_and_grad(ingle.cross_entropy)(logits, targets)
    assert value.item() == pytest.approx(log(2))
    np.testing.assert_allclose(slope.numpy(), 0, atol=1e-7)
    assert ingle.cross_entropy(logits, targets[:, ::-1]).item() == inf


def test_smoothing_beside_a_masked_class_of_no_weight(device):
    logits, weight = (ingle.asarray(x, device=device) for x in ([[0, 0, -inf]], [1.0, 1, 0]))
    loss = ingle.cross_entropy(
        logits, ingle.asarray([0], device=device), weight, label_smoothing=0.3
    )
    assert loss.item() == pytest.approx(0.9 * log(2))


def test_an_ignored_row_may_be_masked_throughout(device):
    logits = ingle.asarray([[0, 0], [-inf, -inf]], device=device)
    targets = ingle.asarray([0, -100], device=device)
    value, slope = ingle.value_and_grad(ingle.cross_entropy)(logits, targets)
    assert value.item() == pytest.approx(log(2))
    assert slope.tolist() == [[-0.5, 0.5], [0, 0]]


@pytest.mark.parametrize(
    ("loss", "x", "targets", "expected"),
    [
        (ingle.binary_cross_entropy_with_logits, [inf, -inf, inf], [1, 0, 0], [0, 0, inf]),
        (ingle.poisson_nll_loss, [-inf, -inf, inf], [0, 1, 1], [0, inf, inf]),
    ],
)
def test_certain_predictions(device, loss, x, targets, expected):
    x, targets = (ingle.asarray(each, dtype="float32", device=device) for each in (x, targets))
    assert loss(x, targets, reduction="none").tolist() == expected


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_at_coordinates_that_are_not_finite(device, mode, padding):
    image = ingle.asarray([[[[1.0, 2, 3]] * 3]], device=device)
    grid = ingle.asarray([[[[nan, 0], [0, nan], [inf, 0], [-inf, 0], [0, 0]]]], device=device)
    far = {"zeros": [0, 0], "border": [3, 1], "reflection": [nan, nan]}[padding]
    found = ingle.grid_sample(image, grid, mode, padding).numpy().ravel()
    np.testing.assert_allclose(found, [nan, nan, *far, 2], atol=1e-6)


def test_interpolation_keeps_an_infinity_to_the_results_that_weigh_it(device):
    x = ingle.asarray([[[1, inf, 3]]], device=device)
    found = ingle.interpolate(x, 5, mode="linear", align_corners=True)
    assert found.tolist() == [[[1, inf, inf, inf, 3]]]


FACTORIZATIONS = "cholesky qr svd svdvals eigh eigvalsh eig eigvals inv pinv det slogdet"


@pytest.mark.parametrize("name", FACTORIZATIONS.split())
def test_no_factorization_hides_nan(device, name):
    x = ingle.asarray([[nan, 1, 0], [1, 3, 0], [0, 0, 2]], device=device)
    try:
        results = getattr(linalg, name)(x)
        arrays = [y.numpy() for y in (results if isinstance(results, tuple) else [results])]
    except linalg.LinAlgError:
        return
    assert any(np.isnan(each).any() for each in arrays)


@pytest.mark.parametrize(
    ("function", "bad", "good_slope"),
    [
        (linalg.det, [[nan, 0], [0, 1]], [[4, 0], [0, 2]]),
        (lambda x: linalg.slogdet(x).logabsdet, [[1, 1], [1, 1]], [[0.5, 0], [0, 0.25]]),
    ],
    ids=["det", "slogdet"],
)
def test_one_matrix_with_no_gradient_spares_its_batch(device, function, bad, good_slope):
    x = ingle.asarray([bad, [[2.0, 0], [0, 4]]], device=device)
    slopes = ingle.grad(lambda x: function(x).sum())(x).numpy()
    assert np.isnan(slopes[0]).all()
    np.testing.assert_allclose(slopes[1], good_slope, atol=1e-6)
    assert not ingle.grad(lambda x: function(x)[1])(x).numpy()[0].any()


@pytest.mark.parametrize("transform", [fft.fft, fft.ifft, fft.rfft])
def test_a_transform_spoils_all_of_one_signal_and_no_other(device, transform):
    x = np.ones((3, 6), np.float32)
    x[0, 1], x[2, 4] = nan, inf
    is_finite = np.isfinite(transform(ingle.asarray(x, device=device)).numpy())
    assert is_finite[1].all() and not is_finite[::2].any()
