"""`numpy.emath`: functions whose results turn complex outside their real domains."""

from __future__ import annotations

from typing import Any

from ingle.numpy import arithmetic, transcendental
from ingle.numpy.arrays import ArrayLike, Result
from ingle.numpy.conversion import asarray

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]


def _widened(x: ArrayLike, is_outside: Any) -> Result:
    a = asarray(x)
    if a.dtype.kind == "c" or not is_outside(a).any():
        return a
    return a.astype("F" if a.dtype.char in "bBhHf" else complex)


def _signed(x: ArrayLike) -> Result:
    return _widened(x, lambda a: a < 0)


def _beyond_one(x: ArrayLike) -> Result:
    return _widened(x, lambda a: abs(a) > 1)


def power(x: ArrayLike, p: ArrayLike) -> Result:
    exponent = asarray(p)
    return arithmetic.power(_signed(x), exponent * 1.0 if (exponent < 0).any() else exponent)


def logn(n: ArrayLike, x: ArrayLike) -> Result:
    return log(x) / log(n)


def sqrt(x: ArrayLike) -> Result:
    return transcendental.sqrt(_signed(x))


def log(x: ArrayLike) -> Result:
    return transcendental.log(_signed(x))


def log2(x: ArrayLike) -> Result:
    return transcendental.log2(_signed(x))


def log10(x: ArrayLike) -> Result:
    return transcendental.log10(_signed(x))


def arccos(x: ArrayLike) -> Result:
    return transcendental.arccos(_beyond_one(x))


def arcsin(x: ArrayLike) -> Result:
    return transcendental.arcsin(_beyond_one(x))


def arctanh(x: ArrayLike) -> Result:
    return transcendental.arctanh(_beyond_one(x))
