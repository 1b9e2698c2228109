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


SPECIAL_FUNCTIONS = {"erf": erf}
