"""Embeddings that are pooled as they are looked up."""

from __future__ import annotations

import math
from typing import Literal

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.core.shapes import as_integer, wrap_index
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.functions.reduce.searching import searchsorted
from ingle.functions.reduce.statistics import cumulative_sum
from ingle.functions.shape.indexing import (
    checked_index,
    embedding,
    positions,
    scatter,
    scatter_sum,
    signed,
    take,
)
from ingle.functions.shape.manipulation import concat
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_OP = "embedding_bag"


def _pool_rows(rows: Tensor, is_kept: Tensor | None, mode: str) -> Tensor:
    """Bags of one size, along axis 1."""
    if mode == "max" and rows.shape[1]:
        if is_kept is None:
            return rows.max(1)
        return where(is_kept.any(1), where(is_kept, rows, -math.inf).max(1), 0)
    sums = (rows if is_kept is None else where(is_kept, rows, 0)).sum(1)
    if mode == "sum":
        return sums
    return sums / (max(rows.shape[1], 1) if is_kept is None else maximum(is_kept.sum(1), 1))


def _owners(bounds: Tensor, size: int) -> Tensor:
    """Each of `size` places' bag. Those that are in none get a spare one, after the last."""
    bags = searchsorted(bounds, positions(size, bounds.device), side="right") - 1
    return where(bags < 0, bounds.size - 1, bags)


@composite()
def bag_sums(table: Tensor, rows: Tensor, bounds: Tensor, *scales: Tensor) -> Tensor:
    """The sum of `table[rows[start:end]]` for each pair of bounds. A row of -1 is left out."""
    check_kind("bag_sums", table.dtype, FLOAT, "a table")
    if rows.dtype not in (dtypes.int32, dtypes.int64) or bounds.dtype is not rows.dtype:
        raise DTypeError(f"bag_sums: needs int32 or int64, not {rows.dtype} and {bounds.dtype}")
    scale = rows.shape, dtypes.accumulator(table.dtype)
    is_shaped = (table.ndim, rows.ndim, bounds.ndim) == (2, 1, 1) and bounds.size
    if not is_shaped or [(x.shape, x.dtype) for x in scales] not in ([], [scale]):
        raise ShapeError("bag_sums: needs a matrix, two vectors, and at most a scale for each row")
    terms = widened(take(table, rows, axis=0))
    terms = terms * scales[0][:, None] if scales else terms
    bags = where(rows < 0, bounds.size - 1, _owners(bounds, rows.size))
    return scatter_sum(terms, bags[:, None], 0, bounds.size)[:-1]


def _bounds(offsets: Tensor, size: int, count: int) -> Tensor:
    """Each bag's start and the last one's end, checked."""
    given = signed(offsets)
    ends = concat([given, filled((1,), size, given.dtype, given.device)])[: count + 1]
    ascending = where((ends >= concat([ends[:1], ends[:-1]])) | (ends == size), ends, -1)
    return apply(checked_index, ascending, size=size + 1)


@derived_gradient
@composite()
def _pool_runs(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor,
    *scales: Tensor,
    mode: str,
    count: int,
    padding: int | None,
) -> Tensor:
    """`count` bags that start at `offsets`."""
    index = dtypes.index_dtype(indices.size + weight.shape[0] + 1)
    bounds = converted(_bounds(offsets, indices.size, count), index)
    rows = converted(take(positions(weight.shape[0], indices.device), indices), index)
    rows = rows if padding is None else where(rows == padding, -1, rows)
    if mode == "max":
        bags = where(rows < 0, count, _owners(bounds, rows.size))[:, None]
        empty = filled((count + 1, weight.shape[1]), 0, weight.dtype, weight.device)
        terms = take(weight, rows, axis=0)
        return scatter(empty, bags, terms, axis=0, mode="max", include_self=False)[:count]
    wide = dtypes.accumulator(weight.dtype)
    sums = apply(bag_sums, weight, rows, bounds, *(converted(x, wide) for x in scales))
    if mode == "mean":
        if padding is not None:
            bounds = take(cumulative_sum(rows >= 0, include_initial=True), bounds)
        sums = sums / converted(maximum(bounds[1:] - bounds[:-1], 1), wide)[:, None]
    return converted(sums, weight.dtype)


def _check_bags(indices: Tensor, offsets: Tensor | None, include_last_offset: bool) -> None:
    if indices.ndim != (2 if offsets is None else 1):
        raise ShapeError(
            f"{_OP}: needs a matrix of indices, or a vector and offsets; got shape {indices.shape} "
            f"{'without' if offsets is None else 'with'} offsets"
        )
    if offsets is not None:
        check_kind(_OP, check_tensor(_OP, offsets).dtype, INTEGER, "offsets")
        if offsets.ndim != 1 or offsets.size < include_last_offset:
            raise ShapeError(f"{_OP}: offsets of shape {offsets.shape} aren't a vector of bounds")


def embedding_bag(
    indices: Tensor,
    weight: Tensor,
    /,
    offsets: Tensor | None = None,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of the rows of `weight` that each bag of indices names.

    A bag is a row of `indices`, or the part of a vector from one of the ascending `offsets` to the
    next. With `include_last_offset`, the last offset only ends a bag. `padding_idx` is left out of
    every bag, and an empty bag gives zeros. `per_sample_weights` scale the terms of a sum.
    An offset that is past the end, or below the one before it, is an `IndexingError`.
    """
    name = as_choice(_OP, "the mode", mode, "sum", "mean", "max")
    check_kind(_OP, check_tensor(_OP, weight).dtype, FLOAT, "weights")
    _check_bags(check_tensor(_OP, indices), offsets, bool(include_last_offset))
    if weight.ndim != 2:
        raise ShapeError(f"{_OP}: the weight must be a matrix, not shape {weight.shape}")
    check_kind(_OP, indices.dtype, INTEGER, "indices")
    scales, padding = [], None
    if per_sample_weights is not None:
        if name != "sum":
            raise ArgumentError(f"{_OP}: per_sample_weights need the mode 'sum', not {mode!r}")
        if check_tensor(_OP, per_sample_weights).shape != indices.shape:
            raise ShapeError(
                f"{_OP}: indices {indices.shape} need a weight each, not {per_sample_weights.shape}"
            )
        scales.append(per_sample_weights)
    if padding_idx is not None:
        padding = wrap_index(as_integer(_OP, "padding_idx", padding_idx), weight.shape[0])
    if offsets is not None:
        count = offsets.size - bool(include_last_offset)
        operands = indices, weight, offsets, *scales
        return apply(_pool_runs, *operands, mode=name, count=count, padding=padding)
    rows, is_kept = widened(embedding(indices, weight)), None
    for each in scales:
        rows = rows * converted(each, rows.dtype)[..., None]
    if padding is not None:
        given = signed(indices)[..., None]
        is_kept = (given != padding) & (given != padding - weight.shape[0])
    return converted(_pool_rows(rows, is_kept, name), weight.dtype)
