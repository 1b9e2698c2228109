"""Elementwise functions that aren't ufuncs: rounding, clipping, closeness and the like."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.numpy.arithmetic import absolute, maximum, minimum, positive, trunc
from ingle.numpy.arrays import ArrayLike, Result, Scalar, has_values, ndarray, result, wrap
from ingle.numpy.conversion import (
    asarray,
    cast,
    deliver,
    is_number,
    promoted,
    tensor,
    tensors,
)
from ingle.numpy.defaults import inexact_for
from ingle.numpy.logic import equal, isfinite, isinf, isnan, logical_and, signbit
from ingle.numpy.shapes import imag, real
from ingle.numpy.transcendental import arctan2
from ingle.numpy.ufuncs import HOST_NUMBERS
from ingle.tensor.tensor import Tensor

__all__ = [
    "allclose", "angle", "around", "array_equal", "array_equiv", "clip", "fix", "i0", "isclose",
    "iscomplex", "isneginf", "isposinf", "isreal", "nan_to_num", "real_if_close", "round", "sinc",
]  # fmt: skip


def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> Result:
    if type(a) in HOST_NUMBERS and out is None:
        return np.round(a, decimals)
    x = tensor(a)
    x = cast(x, dtypes.float16) if x.dtype is dtypes.bool_ else x
    return deliver("round", ingle.round(x, decimals), out)


around = round


def fix(x: ArrayLike, out: Any = None) -> Result:
    return trunc(x, out=out)


def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
    **options: Any,
) -> Result:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ArgumentError("clip: takes a_min and a_max, or min and max, but not both")
    low, high = (a_min, a_max) if min is None and max is None else (min, max)
    a = np.asarray(a)[()] if type(a) in HOST_NUMBERS else asarray(a)
    if a.dtype.kind in "iu":  # A bound that the dtype can't hold is no bound.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    options |= {} if out is None else {"out": out}
    if high is None:
        return positive(a, **options) if low is None else maximum(a, low, **options)
    return minimum(a if low is None else maximum(a, low), high, **options)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Result:
    def finite(part: Tensor) -> Tensor:
        greatest = ingle.finfo(part.dtype).max
        found = ingle.where(part == math.inf, greatest if posinf is None else posinf, part)
        found = ingle.where(part == -math.inf, -greatest if neginf is None else neginf, found)
        return ingle.where(part != part, nan, found)

    values = tensor(x)
    if values.dtype.kind == "complex":
        values = ingle.to_complex(finite(values.real), finite(values.imag))
    else:
        values = finite(values) if values.dtype.is_inexact else values.copy()
    if copy or not isinstance(x, ndarray):
        return result(values)
    deliver("nan_to_num", values, x)
    return x if x.ndim else x[()]


def _check_real(op: str, x: ArrayLike) -> None:
    if tensor(x).dtype.kind == "complex":
        raise DTypeError(f"{op}: is ambiguous for complex numbers")


def isposinf(x: ArrayLike, out: Any = None) -> Result:
    _check_real("isposinf", x)
    return logical_and(isinf(x), ~signbit(x), out=out)


def isneginf(x: ArrayLike, out: Any = None) -> Result:
    _check_real("isneginf", x)
    return logical_and(isinf(x), signbit(x), out=out)


def iscomplex(x: ArrayLike) -> Result:
    return ~isreal(x)


def isreal(x: ArrayLike) -> Result:
    return equal(imag(x), 0)


def real_if_close(a: ArrayLike, tol: float = 100) -> ndarray:
    x = asarray(a)
    if x.dtype.kind != "c":
        return x
    limit = tol * np.finfo(x.dtype).eps if tol > 1 else tol
    return x.real if (absolute(x.imag) < limit).all() else x


def angle(z: ArrayLike, deg: bool = False) -> Result:
    found = arctan2(imag(z), real(z))
    return found * (180 / math.pi) if deg else found


def sinc(x: ArrayLike) -> Result:
    values = tensor(x)
    values = cast(values, inexact_for(values.dtype))
    if values.dtype.kind == "float":
        return result(ingle.sinc(values))
    turns = ingle.where(values == 0, 1e-20, values) * math.pi
    return result(ingle.sin(turns) / turns)


def i0(x: ArrayLike) -> ndarray:
    values = tensor(x)
    return wrap(ingle.i0(cast(values, inexact_for(values.dtype))))


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Result:
    if HOST_NUMBERS.issuperset(map(type, (a, b, rtol, atol))):
        return np.isclose(a, b, rtol, atol, equal_nan)
    x, y = promoted(a, b, weak=True)
    left, right = (wrap(cast(each, inexact_for(each.dtype))) for each in (x, y))
    rtol, atol = (
        each if is_number(each) else tensor(each, None, x.device) for each in (rtol, atol)
    )
    close = (abs(left - right) <= abs(right) * rtol + atol) & isfinite(right) | (left == right)
    return close | isnan(left) & isnan(right) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Result:
    """A `bool`, unless a transform follows the arrays."""
    found = isclose(a, b, rtol, atol, equal_nan).all()
    return found if type(found) is Scalar and not has_values(found._tensor) else bool(found)


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    try:
        x, y = map(wrap, tensors(a1, a2))
    except (DTypeError, ShapeError):  # What is no array equals none.
        return False
    if x.shape != y.shape:
        return False
    return bool(((x == y) | isnan(x) & isnan(y) if equal_nan else x == y).all())


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    try:
        return bool(equal(*tensors(a1, a2)).all())
    except (DTypeError, ShapeError):
        return False
