"""Window functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ingle.numpy.arrays import ndarray
from ingle.numpy.creation import arange, ones
from ingle.numpy.rounding import i0
from ingle.numpy.transcendental import cos, sqrt

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def _window(size: int, height: Callable[[Any], ndarray]) -> ndarray:
    """`height` is a function on the interval from -1 to 1."""
    if size <= 1:
        return ones(max(int(size), 0))
    return height(arange(1 - size, size, 2, dtype=float) / (size - 1))


def bartlett(M: int) -> ndarray:
    return _window(M, lambda x: 1 - abs(x))


def blackman(M: int) -> ndarray:
    return _window(M, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(math.tau * x))


def hamming(M: int) -> ndarray:
    return _window(M, lambda x: 0.54 + 0.46 * cos(math.pi * x))


def hanning(M: int) -> ndarray:
    return _window(M, lambda x: 0.5 + 0.5 * cos(math.pi * x))


def kaiser(M: int, beta: float) -> ndarray:
    return _window(M, lambda x: i0(beta * sqrt(1 - x * x)) / i0(float(beta)))
