"""Exact comparisons and differences of integers with floats, which promotion would round.

None of this needs float64, which some devices lack.
"""

from __future__ import annotations

import math
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.promotion import promote_pair
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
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
    # Rounding is monotonic, so only a tie can be wrong. Then `y` is whole: compare as integers.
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
