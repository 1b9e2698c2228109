"""Sorting, and finding the extremes."""

from __future__ import annotations

from ingle.core.dtypes import DType, index_dtype
from ingle.core.errors import ShapeError
from ingle.core.shapes import reduced_shape, wrap_axis
from ingle.functions.creation import positions
from ingle.functions.elementwise.logic import where
from ingle.functions.shape.manipulation import flatten, flip
from ingle.ir import ops
from ingle.ir.checks import ORDERED, check_kind
from ingle.ir.op import Op
from ingle.ir.ops.reductions import check_holds_positions
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


def order(x: Tensor, axis: int, descending: bool, dtype: DType) -> Tensor:
    if not descending:
        return apply(ops.argsort, x, axis=axis, dtype=dtype)
    # Reversing on both sides of the sort keeps equal elements in their order.
    backwards = apply(ops.argsort, flip(x, axis=axis), axis=axis, dtype=dtype)
    return (x.shape[axis] - 1) - flip(backwards, axis=axis)


def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along an axis. It is always stable, and NaN is the greatest."""
    axis = wrap_axis("argsort", axis, check_tensor("argsort", x).ndim)
    return order(x, axis, descending, x.device.settings.int_dtype)


def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along an axis. NaN is the greatest."""
    axis = wrap_axis("sort", axis, check_tensor("sort", x).ndim)
    return apply(ops.gather, x, order(x, axis, descending, index_dtype(x.shape[axis])), axis=axis)


def _first_extreme(name: str, extreme: Op, x: Tensor, axis: int, dtype: DType) -> Tensor:
    size = x.shape[wrap_axis(name, axis, x.ndim)]
    check_kind(name, x.dtype, ORDERED)
    check_holds_positions(name, dtype, size)
    if size == 0:
        raise ShapeError(f"{name}: shape {x.shape} has no elements along axis {axis}")
    found = (x == apply(extreme, x, axes=(axis,), keepdims=True)) | (x != x)
    index = positions(size, x.device, x.ndim - axis - 1)
    return converted(where(found, index, size - 1).min(axis), dtype)


@composite()
def _argmax(x: Tensor, *, axis: int, dtype: DType) -> Tensor:
    return _first_extreme("argmax", ops.max_, x, axis, dtype)


@composite()
def _argmin(x: Tensor, *, axis: int, dtype: DType) -> Tensor:
    return _first_extreme("argmin", ops.min_, x, axis, dtype)


def _position(op: Op, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    dtype = check_tensor(op.name, x).device.settings.int_dtype
    if axis is None:
        return reshaped(
            apply(op, flatten(x), axis=0, dtype=dtype), (1,) * x.ndim if keepdims else ()
        )
    axis = wrap_axis(op.name, axis, x.ndim)
    found = apply(op, x, axis=axis, dtype=dtype)
    return reshaped(found, reduced_shape(x.shape, (axis,), keepdims))


def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element along an axis; by default, in `x` flattened."""
    return _position(_argmax, x, axis, keepdims)


def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first least element along an axis; by default, in `x` flattened."""
    return _position(_argmin, x, axis, keepdims)
