"""Sums of products over chosen axes. They run as matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.core.shapes import ShapeLike, as_integer, wrap_axes, wrap_axis
from ingle.functions.autocasting import autocasts_to_half
from ingle.functions.dtype_info import result_type
from ingle.functions.elementwise.complex_numbers import conj
from ingle.functions.linalg.einsum_plan import Arrangement, Start, plan_for
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import flatten, moveaxis
from ingle.ir.checks import NUMERIC, check_kind
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, permuted, reshaped
from ingle.tensor.placement import alias
from ingle.tensor.tensor import Tensor


@autocasts_to_half
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products of vectors along an axis, with `x1` conjugated. Other axes broadcast."""
    a, b = (
        moveaxis(x, wrap_axis("vecdot", axis, check_tensor("vecdot", x).ndim), -1) for x in (x1, x2)
    )
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    dtype = result_type(x1, x2)
    check_kind("vecdot", dtype, NUMERIC)
    products = widened(conj(a)) * widened(b)
    return converted(products.sum(-1, dtype=products.dtype), dtype)


def _as_matrices(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """Each group of axes merged into one."""
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return reshaped(permuted(x, [axis for group in groups for axis in group]), shape)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[ShapeLike] = 2) -> Tensor:
    """The sum of products over the last `axes` of `x1` and the first of `x2`, or over two lists."""
    if not isinstance(axes, Sequence):
        if as_integer("tensordot", "axes", axes) < 0:
            raise ArgumentError(f"tensordot: the number of axes can't be negative, got {axes}")
        axes = (range(-axes, 0), range(axes))
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes is a number or a pair of lists, not {axes!r}")
    left = wrap_axes("tensordot", axes[0], check_tensor("tensordot", x1).ndim)
    right = wrap_axes("tensordot", axes[1], check_tensor("tensordot", x2).ndim)
    if [x1.shape[axis] for axis in left] != [x2.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: axes {left} of shape {x1.shape} and {right} of {x2.shape} differ in size"
        )
    rows = [axis for axis in range(x1.ndim) if axis not in left]
    columns = [axis for axis in range(x2.ndim) if axis not in right]
    shape = (*(x1.shape[axis] for axis in rows), *(x2.shape[axis] for axis in columns))
    return reshaped(_as_matrices(x1, rows, left) @ _as_matrices(x2, right, columns), shape)


def _started(x: Tensor, start: Start) -> Tensor:
    for pair in start.diagonals:
        x = flatten(moveaxis(x, pair, (-2, -1)), -2)[..., :: x.shape[pair[0]] + 1]
    return reshaped(x, start.shape)


def _arranged(x: Tensor, how: Arrangement) -> Tensor:
    x = x.sum(how.summed, dtype=x.dtype) if how.summed else x
    return reshaped(permuted(x, how.order), how.shape)


@autocasts_to_half
def einsum(subscripts: str, /, *operands: Tensor) -> Tensor:
    """Einstein summation in NumPy's notation, such as `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied in pairs, the pair with the smallest product first.
    """
    if not isinstance(subscripts, str):
        raise ArgumentTypeError(f"einsum: the subscripts come first, not a {type(subscripts)}")
    plan = plan_for(subscripts, tuple([check_tensor("einsum", x).shape for x in operands]))
    dtype = result_type(*operands)
    check_kind("einsum", dtype, NUMERIC)
    pending = [_started(converted(x, dtype), s) for x, s in zip(operands, plan.starts, strict=True)]
    for first, second, left, right, has_inner_axis, shape in plan.products:
        a, b = _arranged(pending[first], left), _arranged(pending.pop(second), right)
        pending[first] = reshaped(a @ b if has_inner_axis else a * b, shape)
    return alias(_arranged(pending[0], plan.end))
