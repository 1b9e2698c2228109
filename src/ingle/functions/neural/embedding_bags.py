"""Embeddings that are pooled as they are looked up."""

from __future__ import annotations

import math
from typing import Literal

from ingle.autodiff.derived import derived_gradient
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer, wrap_index
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.functions.reduce.searching import searchsorted
from ingle.functions.reduce.statistics import cumulative_max
from ingle.functions.shape.indexing import (
    checked_index,
    embedding,
    positions,
    scatter,
    scatter_sum,
    signed,
)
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


@derived_gradient
@composite()
def _pool_runs(rows: Tensor, offsets: Tensor, *is_kept: Tensor, mode: str, count: int) -> Tensor:
    """`count` bags that start at `offsets`. Rows that belong to none go to a spare one."""
    size, device = rows.shape[0], rows.device
    ascending = where(offsets == cumulative_max(offsets), signed(offsets), -1)
    starts = apply(checked_index, ascending, size=size + 1)
    bags = searchsorted(starts, positions(size, device, 1), side="right") - 1
    bags = where((bags >= 0) & is_kept[0] if is_kept else bags >= 0, bags, count)
    if mode == "sum":
        return scatter_sum(rows, bags, 0, count + 1)[:count]
    empty = filled((count + 1, rows.shape[1]), 0, rows.dtype, device)
    name: Literal["max", "mean"] = "max" if mode == "max" else "mean"
    return scatter(empty, bags, rows, axis=0, mode=name, include_self=False)[:count]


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
    rows, is_kept = widened(embedding(indices, weight)), None
    if per_sample_weights is not None:
        if name != "sum":
            raise ArgumentError(f"{_OP}: per_sample_weights need the mode 'sum', not {mode!r}")
        if check_tensor(_OP, per_sample_weights).shape != indices.shape:
            raise ShapeError(
                f"{_OP}: indices {indices.shape} need a weight each, not {per_sample_weights.shape}"
            )
        rows = rows * converted(per_sample_weights, rows.dtype)[..., None]
    if padding_idx is not None:
        padding = wrap_index(as_integer(_OP, "padding_idx", padding_idx), weight.shape[0])
        given = signed(indices)[..., None]
        is_kept = (given != padding) & (given != padding - weight.shape[0])
    if offsets is None:
        return converted(_pool_rows(rows, is_kept, name), weight.dtype)
    count = offsets.size - bool(include_last_offset)
    masks = [] if is_kept is None else [is_kept]
    return converted(apply(_pool_runs, rows, offsets, *masks, mode=name, count=count), weight.dtype)
