"""Functions that NumPy lacks. Each is a Taylor series around the nearest point of a table."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ingle.core.dtypes import Array

_POINTS_PER_UNIT = 256
_SATURATION = 6  # From here on, erf rounds to 1.


@functools.cache
def _series(dtype: np.dtype[Any]) -> list[Array]:
    """The coefficients at every point, from the highest order down."""
    x = np.arange(_SATURATION * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    terms = [np.array([math.erf(point) for point in x])]
    hermite, previous = np.ones_like(x), np.zeros_like(x)
    for order in range(1, 8 if dtype == np.float64 else 4):
        terms.append((-1) ** (order - 1) * hermite * slope / math.factorial(order))
        hermite, previous = 2 * x * hermite - 2 * (order - 1) * previous, hermite
    return [term.astype(dtype) for term in reversed(terms)]


def erf(x: Array) -> Any:
    magnitude = np.minimum(np.abs(x), _SATURATION)
    nearest = np.rint(magnitude * _POINTS_PER_UNIT)
    offset = magnitude - nearest / _POINTS_PER_UNIT
    index = nearest.astype(np.intp)
    highest, *others = _series(x.dtype)
    total = highest.take(index, mode="clip")  # A NaN's index is arbitrary.
    for coefficients in others:
        total = total * offset + coefficients.take(index, mode="clip")
    return np.copysign(total, x)


@functools.cache
def _inverse_series(orders: int) -> tuple[Array, Array, Array, Array, list[Array]]:
    """At every point `y`: where its interval ends, erf, erfc, erfinv's slope, and the series.

    The n-th derivative of erfinv is `P(y) * slope**n`, and the next `P` is `P' + 2 * n * y * P`.
    """
    y = np.arange(_SATURATION * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    terms, p = [y], np.polynomial.Polynomial([1])
    for order in range(1, orders + 1):
        terms.append(p(y) / math.factorial(order))
        p = p.deriv() + p * np.polynomial.Polynomial([0, 2 * order])
    ends = -erfc(y[:-1] + 0.5 / _POINTS_PER_UNIT)
    return ends, erf(y), erfc(y), math.sqrt(math.pi) / 2 * np.exp(y * y), terms[::-1]


def erfinv(x: Array) -> Any:
    ends, erfs, erfcs, slopes, series = _inverse_series(9 if x.dtype == np.float64 else 4)
    size = np.abs(x, dtype=np.float64)
    index = np.searchsorted(ends, size - 1)
    # Near 1, the distance from the point is accurate only between the complements.
    offset = np.where(size < 0.5, size - erfs[index], erfcs[index] - (1 - size)) * slopes[index]
    total = functools.reduce(lambda a, b: a * offset + b, (each[index] for each in series))
    result = np.where(size < 1, total, np.where(size == 1, np.inf, np.nan))
    return np.copysign(result, x).astype(x.dtype)


SPECIAL_FUNCTIONS = {"erf": erf, "erfinv": erfinv}
