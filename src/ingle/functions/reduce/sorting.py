"""Sorting, and elements chosen by their rank: the extremes, the top k and the median."""

from __future__ import annotations

import math
from typing import NamedTuple

from ingle.core.dtypes import DType, index_dtype
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.public import public
from ingle.core.shapes import Axes, as_integer, reduced_shape, wrap_axis
from ingle.functions.arguments import sorted_axes
from ingle.functions.elementwise.logic import isnan, where
from ingle.functions.shape.indexing import positions, take_along_axis
from ingle.functions.shape.manipulation import (
    along,
    broadcast_to,
    concat,
    flatten,
    flip,
    moveaxis,
    reshape,
)
from ingle.ir import ops
from ingle.ir.checks import ORDERED, check_kind
from ingle.ir.op import Op
from ingle.ir.ops.reductions import check_holds_positions
from ingle.tensor.batching import batching, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


@composite()
def descending_order(x: Tensor, *, axis: int, dtype: DType) -> Tensor:
    # Reversing on both sides of the sort keeps equal elements in their order.
    backwards = apply(ops.argsort, flip(x, axis=axis), axis=axis, dtype=dtype)
    return (x.shape[axis] - 1) - flip(backwards, axis=axis)


def order(x: Tensor, axis: int, descending: bool, dtype: DType) -> Tensor:
    return apply(descending_order if descending else ops.argsort, x, axis=axis, dtype=dtype)


@composite()
def sorted_values(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    """A backend can sort the values themselves, where no gradient needs their positions."""
    return apply(ops.gather, x, order(x, axis, descending, index_dtype(x.shape[axis])), axis=axis)


@composite()
def ranked_positions(x: Tensor, *, starts: tuple[int], count: int, dtype: DType) -> Tensor:
    """`count` of the positions that sort the last axis. A backend can find them with no sort."""
    (start,) = starts
    if not x.ndim or not 0 <= start <= start + count <= x.shape[-1]:
        raise ShapeError(f"ranked_positions: shape {x.shape} has no {count} ranks from {start}")
    least = apply(_top_positions, x, k=start + count, axis=x.ndim - 1, largest=False, dtype=dtype)
    return least[..., start:]


def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along an axis. It is always stable, and NaN is the greatest."""
    axis = wrap_axis("argsort", axis, check_tensor("argsort", x).ndim)
    return order(x, axis, descending, x.device.settings.int_dtype)


def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along an axis. NaN is the greatest."""
    axis = wrap_axis("sort", axis, check_tensor("sort", x).ndim)
    return apply(sorted_values, x, axis=axis, descending=bool(descending))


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


_LONG_ROW = 1024
_WORTH_NARROWING = 25
"""From this ratio of row length to `k`, `_candidates` discards four fifths of a row."""


@public("ingle")
class TopK(NamedTuple):
    """What `topk`, `kthvalue` and `mode` return."""

    values: Tensor
    indices: Tensor


@composite()
def _top_positions(x: Tensor, *, k: int, axis: int, largest: bool, dtype: DType) -> Tensor:
    check_kind("topk", x.dtype, ORDERED)
    if not 0 <= k <= x.shape[wrap_axis("topk", axis, x.ndim)]:
        raise ArgumentError(f"topk: axis {axis} of shape {x.shape} doesn't have {k} elements")
    if not k or not x.size or x.shape[axis] < max(_LONG_ROW, _WORTH_NARROWING * k):
        return order(x, axis, largest, dtype)[along(axis, slice(k))]
    check_holds_positions("topk", dtype, x.shape[axis])
    rows = moveaxis(x, axis, -1)
    places = _candidates(rows, k, largest)
    winners = order(take_along_axis(rows, places), x.ndim - 1, largest, dtype)[..., :k]
    return converted(moveaxis(take_along_axis(places, winners), -1, axis), dtype)


def _candidates(rows: Tensor, k: int, largest: bool) -> Tensor:
    """Ascending positions that include the top `k`, so that only those need sorting.

    A row is cut into runs. The top `k` lie in the `k` best runs, or in the remainder.
    """
    *batch, size = rows.shape
    width = math.isqrt(size // k)
    covered = size - size % width
    runs = reshape(rows[..., :covered], (*batch, size // width, width))
    ranked = order(_best(runs, largest), rows.ndim - 1, largest, index_dtype(size))
    inside = sort(ranked[..., :k])[..., None] * width + positions(width, rows.device)
    rest = broadcast_to(positions(size, rows.device)[covered:], (*batch, size - covered))
    return concat([inside.flatten(-2), rest], axis=-1)


def _best(runs: Tensor, largest: bool) -> Tensor:
    """The element of each run that sorts first, with NaN as the greatest."""
    if largest or not runs.dtype.is_inexact:
        return runs.max(-1) if largest else runs.min(-1)
    return where(isnan(runs).all(-1), math.nan, where(isnan(runs), math.inf, runs).min(-1))


def topk(x: Tensor, k: int, /, *, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` greatest elements along an axis, or the least, in order, and their positions.

    Of equal elements the first wins, and NaN is the greatest.
    """
    axis, k = wrap_axis("topk", axis, check_tensor("topk", x).ndim), as_integer("topk", "k", k)
    dtype = x.device.settings.int_dtype
    indices = apply(_top_positions, x, k=k, axis=axis, largest=bool(largest), dtype=dtype)
    return TopK(take_along_axis(x, indices, axis=axis), indices)


def median(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element along some axes, or the mean of the middle two; NaN if there is one."""
    axes = sorted_axes("median", x, axis)
    check_kind("median", x.dtype, ORDERED)
    count = math.prod(x.shape[each] for each in axes)
    if count == 0:
        raise ShapeError(f"median: shape {x.shape} has no elements along axes {axes}")
    last = moveaxis(x, axes, range(-len(axes), 0))
    rows = reshape(last, (*reduced_shape(x.shape, axes, False), count))
    ranks = {"starts": ((count - 1) // 2,), "count": 2 - count % 2, "dtype": index_dtype(count)}
    pair = take_along_axis(rows, apply(ranked_positions, rows.detach(), **ranks))
    if x.dtype.is_inexact:
        low, high = pair[..., 0], pair[..., -1]
        middle = high if count % 2 else low * 0.5 + high * 0.5
        middle = where(isnan(rows).any(-1), math.nan, middle)
    else:
        middle = pair.mean(-1)
    return reshape(middle, reduced_shape(x.shape, axes, keepdims))


batching(with_leading_axis, ops.argsort, descending_order, sorted_values, ranked_positions)
batching(with_leading_axis, _argmax, _argmin, _top_positions)
