"""The ufuncs that compare, and those of bools and bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.numpy.conversion import cast
from ingle.numpy.ufuncs import elementwise, ufunc
from ingle.tensor.tensor import Tensor

__all__ = [
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "equal", "greater", "greater_equal",
    "invert", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal", "right_shift", "signbit",
]  # fmt: skip

Relation = Callable[[Any, Any], Any]


def precedes(x: Any, y: Any, relation: Relation = operator.lt) -> Tensor:
    """NumPy's order of complex numbers: by their real parts, and then their imaginary ones."""
    differ = relation(x.real, y.real) & (x.imag == x.imag) & (y.imag == y.imag)
    return ingle.where(x.real == y.real, relation(x.imag, y.imag), differ)


def _in_range(number: Any, dtype: dtypes.DType) -> Any:
    """An integer that the dtype can't hold compares as an infinity does."""
    low, high = dtypes.integer_range(dtype)
    return -math.inf if number < low else math.inf if number > high else number


def _comparison(name: str, relation: Relation) -> ufunc:
    is_order = relation not in (operator.eq, operator.ne)

    def compare(x: Any, y: Any) -> Tensor:
        dtype = (x if isinstance(x, Tensor) else y)._type.dtype
        if dtype.kind == "complex" and is_order:
            return precedes(x, y, relation)
        if not dtype.is_integer:
            return relation(x, y)
        if not isinstance(x, Tensor):
            return relation(_in_range(x, dtype), y)
        if not isinstance(y, Tensor):
            return relation(x, _in_range(y, dtype))
        if y.dtype is dtype:
            return relation(x, y)
        # One is int64 and the other uint64.
        as_unsigned = relation(cast(x, dtypes.uint64), cast(y, dtypes.uint64))
        return ingle.where(x < 0, relation(-1, 0), ingle.where(y < 0, relation(0, -1), as_unsigned))

    return ufunc(name, compare, takes_numbers=True)


equal = _comparison("equal", operator.eq)
not_equal = _comparison("not_equal", operator.ne)
less = _comparison("less", operator.lt)
less_equal = _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)

bitwise_and = ufunc("bitwise_and", operator.and_, takes_numbers=True)
bitwise_or = ufunc("bitwise_or", operator.or_, takes_numbers=True)
bitwise_xor = ufunc("bitwise_xor", operator.xor, takes_numbers=True)
invert = bitwise_invert = bitwise_not = ufunc("invert", operator.invert)
left_shift = bitwise_left_shift = ufunc("left_shift", operator.lshift, takes_numbers=True)
right_shift = bitwise_right_shift = ufunc("right_shift", operator.rshift, takes_numbers=True)
signbit = ufunc("signbit", ingle.signbit)


def _truth(x: Tensor) -> Tensor:
    return cast(x, dtypes.bool_)


@elementwise
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) & _truth(y)


@elementwise
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) | _truth(y)


@elementwise
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) ^ _truth(y)


@elementwise
def logical_not(x: Tensor) -> Tensor:
    return ~_truth(x)


@elementwise
def isnan(x: Tensor) -> Tensor:
    return x != x


@elementwise
def isinf(x: Tensor) -> Tensor:
    return ingle.isinf(x) if x.dtype.is_inexact else x != x


@elementwise
def isfinite(x: Tensor) -> Tensor:
    return ingle.isfinite(x) if x.dtype.is_inexact else x == x


@elementwise
def bitwise_count(x: Tensor) -> Tensor:
    bits = cast(ingle.abs(x), dtypes.sized("unsigned", x.dtype.itemsize))
    ones = dtypes.integer_range(bits.dtype)[1]
    for power in range(x.dtype.bits.bit_length() - 1):  # Add neighbouring fields of this width.
        width = 1 << power
        low_fields = ones // ((1 << width) + 1)
        bits = (bits & low_fields) + ((bits >> width) & low_fields)
    return cast(bits, dtypes.uint8)
