"""The complex functions for which NumPy loses small numbers or the standard's special cases."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.core.dtypes import Array


def _with_real(z: Any, real: Any) -> Array:
    result = np.array(z)
    result.real = real
    return result


def expm1(z: Array) -> Array:
    a, b, whole = z.real, z.imag, np.exp(z)
    near_zero = np.expm1(a + 0.0) * np.cos(b) - 2 * np.sin(b / 2) ** 2
    return _with_real(whole, np.where(np.abs(a) < 1, near_zero, whole.real - 1))


def log1p(z: Array) -> Array:
    a, b, whole = z.real, z.imag, np.log(_with_real(z, z.real + 1))
    near_zero = np.log1p(a * (a + 2) + b * b) / 2
    return _with_real(whole, np.where(np.abs(z) < 0.5, near_zero, whole.real))


def tanh(z: Array) -> Array:
    result = np.array(np.tanh(z))
    result.imag = np.where(np.isinf(z.real), np.copysign(0, z.imag), result.imag)
    return result


COMPLEX_FUNCTIONS = {"expm1": expm1, "log1p": log1p, "tanh": tanh}
