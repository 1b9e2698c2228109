"""Integers beside floats, without the rounding that converting them first would bring.

None of this needs float64, which some devices lack.
"""

from __future__ import annotations

import math
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.promotion import promote_pair
from ingle.core.shapes import reduced_shape
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import INTEGER_BESIDE_FLOAT
from ingle.tensor.tensor import Tensor

_MIRRORED = {
    ops.less: ops.greater,
    ops.less_equal: ops.greater_equal,
    ops.greater: ops.less,
    ops.greater_equal: ops.less_equal,
    ops.equal: ops.equal,
    ops.not_equal: ops.not_equal,
}
_BY_NAME = {op.name: op for op in _MIRRORED}


def whole_comparison(op: Op, dtype: DType, number: float) -> tuple[Op, int]:
    """A comparison with an integer of `dtype` that gives what `op` with `number` would."""
    low, high = dtypes.integer_range(dtype)
    never, always = (ops.less, low), (ops.less_equal, high)
    if op in (ops.equal, ops.not_equal):
        if low <= number <= high and number % 1 == 0:
            return op, math.floor(number)
        return never if op is ops.equal else always
    if low <= number <= high:
        return op, math.ceil(number) if op in (ops.less, ops.greater_equal) else math.floor(number)
    holds = number > high if op in (ops.less, ops.less_equal) else number < low
    return always if holds else never


@composite(elementwise=True)
def _mixed_comparison(x: Tensor, y: Tensor, *, name: str) -> Tensor:
    op, y = _BY_NAME[name], converted(y, dtypes.accumulator(y.dtype))
    rounded = converted(x, y.dtype)
    # Rounding keeps the order, so only a tie is in doubt, and then `y` is whole.
    tie = rounded == y
    is_past = y == float(dtypes.integer_range(x.dtype)[1] + 1)
    if op in (ops.less, ops.less_equal, ops.not_equal):
        exact = apply(op, x, converted(y, x.dtype)) | is_past
    else:
        exact = apply(op, x, converted(y, x.dtype)) & ~is_past
    return apply(ops.where, tie, exact, apply(op, rounded, y))


def _compare(op: Op, x: Any, y: Any) -> Tensor:
    """One operand is an integer tensor, and the other a float or a tensor of them."""
    if not (isinstance(x, Tensor) and x.dtype.is_integer):
        op, x, y = _MIRRORED[op], y, x
    if not isinstance(y, Tensor):
        op, bound = whole_comparison(op, x.dtype, y)
        return apply(op, x, bound)
    wide = dtypes.accumulator(y.dtype)
    if x.dtype.itemsize < wide.itemsize:  # Every such integer is a float.
        return apply(op, converted(x, wide), y)
    return apply(_mixed_comparison, x, y, name=op.name)


INTEGER_BESIDE_FLOAT.update(dict.fromkeys(_MIRRORED, _compare))


def difference(x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    """`x - y` as a float of `dtype`, where `x` holds integers and `y` any real numbers."""
    if y.dtype.is_inexact:
        whole = converted(y, x.dtype)
        y = converted(y, promote_pair(y.dtype, dtype))
        return difference(x, whole, dtype) - converted(y - converted(whole, y.dtype), dtype)
    gap = apply(ops.maximum, x, y) - apply(ops.minimum, x, y)  # It may wrap into the sign bit.
    size = converted(converted(gap, dtypes.sized("unsigned", gap.dtype.itemsize)), dtype)
    return apply(ops.where, x < y, -size, size)


def _plus(whole: Tensor, part: Tensor) -> Tensor:
    """An integer plus a small float, with no rounding of the integer on its own."""
    rounded = converted(whole, part.dtype)
    return rounded + (difference(whole, rounded, part.dtype) + part)


def _divided_total(x: Tensor, axes: tuple[int, ...], count: int) -> tuple[Tensor, Tensor]:
    """The quotient and remainder of a sum by `count`. The sum itself may be past 64 bits."""

    def total(terms: Tensor) -> Tensor:
        return apply(ops.sum_, converted(terms, wide), axes=axes, keepdims=True)

    wide = dtypes.uint64 if x.dtype is dtypes.uint64 else dtypes.int64
    if x.dtype.itemsize < 8 and count < 2**31:
        return (whole := total(x)) // count, whole % count
    x = converted(x, wide)
    upper, lower = total(x >> 32), converted(total(x & 0xFFFFFFFF), dtypes.uint64)
    carried = converted(upper % count, dtypes.uint64) << 32
    rest = carried % count + lower % count
    quotient = converted(carried // count + lower // count + rest // count, wide)
    return (upper // count << 32) + quotient, converted(rest % count, wide)


@composite()
def _integer_mean(x: Tensor, *, axes: tuple[int, ...], dtype: DType, has_int64: bool) -> Tensor:
    count, wide = math.prod(x.shape[axis] for axis in axes), dtypes.accumulator(dtype)

    def plain_mean(terms: Tensor) -> Tensor:
        return converted(apply(ops.sum_, terms, axes=axes, keepdims=True), wide) / count

    if count * dtypes.integer_range(x.dtype)[1] < 2**24 or x.dtype is dtypes.bool_ or not x.size:
        return converted(plain_mean(converted(x, dtypes.index_dtype(count))), dtype)
    if not has_int64:  # Correct an estimate by the mean of what it leaves over.
        x = converted(x, dtypes.int32) if x.dtype.itemsize < 4 else x
        estimate = converted(plain_mean(converted(x, wide)), x.dtype)
        return converted(_plus(estimate, plain_mean(difference(x, estimate, wide))), dtype)
    whole, rest = _divided_total(x, axes, count)
    # Near 0 the two parts could cancel, but there the sum is short.
    is_small = abs(converted(whole, wide)) <= max(2.0**24 / count, 2)
    small = converted(whole * count + rest, wide) / count
    large = _plus(whole, converted(rest, wide) / count)
    return converted(apply(ops.where, is_small, small, large), dtype)


def integer_mean(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """The mean of integers or bools, in the default float."""
    dtype, has_int64 = x.device.settings.float_dtype, x.device.supports_dtype(dtypes.int64)
    result = apply(_integer_mean, x, axes=axes, dtype=dtype, has_int64=has_int64)
    return reshaped(result, reduced_shape(x.shape, axes, keepdims))
