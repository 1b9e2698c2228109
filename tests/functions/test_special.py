"""The special functions against mpmath, in their tails and near their zeros."""

import functools
import math

import mpmath
import numpy as np
import pytest

import ingle

SAMPLES = 41


def spread(low, high):
    return np.random.default_rng(0).uniform(low, high, SAMPLES)


def near(zero):
    return zero + spread(-1e-4, 1e-4)


TINY_TO_HUGE = 10 ** spread(-35, 35)
CURVES = {
    "erfc": (mpmath.erfc, 4, [spread(-6, 1), spread(0.4, 9), spread(9, 26)]),
    "lgamma": (
        lambda x: mpmath.loggamma(x).real,
        4,
        [spread(-2, 3), spread(3, 20), spread(-50, -12), near(1), near(2), TINY_TO_HUGE],
    ),
    "digamma": (
        mpmath.digamma,
        4,
        [spread(-0.3, 3), spread(3, 20), near(1.4616321), near(-7), TINY_TO_HUGE],
    ),
    "i0": (functools.partial(mpmath.besseli, 0), 4, [spread(-9, 9), spread(9, 91), near(713)]),
    "i1": (functools.partial(mpmath.besseli, 1), 4, [spread(-9, 9), spread(-91, -9), near(0)]),
    "sinc": (mpmath.sincpi, 3, [spread(-1, 1), spread(1, 1e4), near(3)]),
    "logit": (lambda p: mpmath.log(p / (1 - p)), 3, [spread(0, 1), near(0.5), near(1e-4)]),
}
"""Each function's reference, its greatest relative error in epsilons, and where it is tried."""


def assert_accurate(function, reference, epsilons, points, device, dtype):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} has no {dtype}")
    x, limits = np.concatenate(points).astype(dtype), np.finfo(dtype)
    with mpmath.workdps(30):
        true = np.array([float(reference(mpmath.mpf(each))) for each in x.tolist()])
    found = function(ingle.asarray(x, device=device)).numpy()
    fits = np.abs(true) <= limits.max
    assert np.isinf(found[~fits]).all()
    np.testing.assert_allclose(found[fits], true[fits], epsilons * limits.eps, limits.tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CURVES)
def test_the_relative_error(device, name, dtype):
    assert_accurate(getattr(ingle, name), *CURVES[name], device, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 5, 20])
def test_polygamma_of_each_order(n, dtype):
    points = [spread(-9, 3), spread(3, 60), 10 ** spread(1, 8)]
    function, reference = (functools.partial(each.polygamma, n) for each in (ingle, mpmath))
    assert_accurate(function, reference, 6 + 2 * n, points, ingle.Device("flex"), dtype)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [("sinc", 0, -(math.pi**2) / 3), ("i0", 0, 0.5), ("lgamma", 1, math.pi**2 / 6), ("erfc", 0, 0)],
)
def test_second_derivatives_at_special_points(name, x, expected):
    second = ingle.grad(ingle.grad(getattr(ingle, name)))
    assert second(ingle.asarray(float(x), device="flex")).item() == pytest.approx(expected, 1e-6)


def test_whole_powers_of_two_are_exact(cube):
    powers = np.arange(-126, 128, dtype=np.float32)
    found = ingle.exp2(ingle.asarray(powers, device=cube)).numpy()
    np.testing.assert_array_equal(found, 2.0 ** powers.astype(float))


@pytest.mark.parametrize("decimals", [-400, -39, -3, 1, 3, 45, 400])
def test_rounding_agrees_with_python(decimals):
    x = np.array([0, 1e-44, 0.0123, -2.71828, 12345.678, 3e38, math.inf], np.float32)
    found = ingle.round(ingle.asarray(x, device="flex"), decimals).numpy()
    expected = np.array([round(each, decimals) for each in x.tolist()], np.float32)
    np.testing.assert_allclose(found, expected, 2e-7)
