"""Reading and writing at computed positions, and ops whose sizes depend on values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ShapeError
from ingle.core.shapes import with_size, wrap_axis
from ingle.functions.arguments import as_choice
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import checked_index, positions
from ingle.functions.shape.manipulation import along
from ingle.onnx.context import Context, Value, to_host
from ingle.onnx.ops.shapes import single
from ingle.onnx.table import op
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor


@op("Gather", "either", numbers="indices")
def gather(on: Context, x: Value, indices: Value, *, axis: int) -> Value:
    axis = wrap_axis("Gather", axis, x.ndim)
    if isinstance(indices, int):
        return x[along(axis, indices)]
    return on.xp.take(x, indices, axis=axis)


def _reached(name: str, x: Tensor, indices: Tensor, axis: int) -> tuple[slice, ...]:
    """The part of `x` that the indices cover: along the other axes, they may be shorter."""
    shape = with_size(indices.shape, axis, x.shape[axis]) if indices.ndim == x.ndim else None
    if shape is None or any(a > b for a, b in zip(shape, x.shape, strict=True)):
        raise ShapeError(f"{name}: indices of shape {indices.shape} don't fit shape {x.shape}")
    return tuple(map(slice, shape))


@op("GatherElements")
def gather_elements(on: Context, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = wrap_axis("GatherElements", axis, x.ndim)
    return ingle.take_along_axis(
        x[_reached("GatherElements", x, indices, axis)], indices, axis=axis
    )


@op("GatherND")
def gather_nd(on: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [
        positions(x.shape[i], on.device, indices.ndim - 2 - i) for i in range(x.ndim)[:batch_dims]
    ]
    return x[(*batch, *ingle.unstack(indices, axis=-1))]


def _scattered(
    scatter: Callable[..., Tensor], x: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    mode = {"none": "set", "mul": "prod"}.get(reduction, reduction)
    if mode != "mean" or x.dtype.is_inexact:
        return scatter(x, updates, mode)
    ones = (ingle.ones_like(each, dtype=ingle.int32) for each in (x, updates))
    counts = scatter(*ones, "add")
    wide = ingle.uint64 if x.dtype.kind == "unsigned" else ingle.int64
    totals = scatter(x.astype(wide), updates.astype(wide), "add")
    return (totals // counts.astype(wide)).astype(x.dtype)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    on: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    axis = wrap_axis("ScatterElements", axis, x.ndim)
    region = _reached("ScatterElements", x, indices, axis)

    def scatter(target: Tensor, values: Tensor, mode: Any) -> Tensor:
        return ingle.scatter(target, indices, values, axis=axis, mode=mode)

    part = _scattered(scatter, x[region], updates, reduction)
    if part.shape == x.shape:
        return part
    result = x.copy()
    result[region] = part
    return result


@op("ScatterND")
def scatter_nd(
    on: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    if indices.shape[-1] == 0:  # Each update is the whole tensor.
        zeros = ingle.zeros((*indices.shape[:-1], 1), dtype=ingle.int32, device=on.device)
        return scatter_nd(on, x[None], zeros, updates, reduction=reduction)[0, ...]

    def scatter(target: Tensor, values: Tensor, mode: Any) -> Tensor:
        return ingle.scatter_nd(target, indices, values, mode=mode)

    return _scattered(scatter, x, updates, reduction)


@op("TensorScatter")
def update_cache(
    on: Context,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int,
    mode: str,
) -> Tensor:
    axis = wrap_axis("TensorScatter", axis, cache.ndim)
    slots = positions(update.shape[axis], on.device, cache.ndim - axis - 1)
    slots = slots.reshape((1,) * axis + slots.shape)
    if starts is not None:
        slots = slots + starts.reshape((-1,) + (1,) * (cache.ndim - 1))
    if as_choice("TensorScatter", "the mode", mode, "linear", "circular") == "circular":
        slots = slots % cache.shape[axis]
    return ingle.scatter(
        cache, apply(checked_index, slots, size=cache.shape[axis]), update, axis=axis
    )


@op("OneHot", reads="depth", fixed="values")
def one_hot(on: Context, indices: Tensor, depth: Any, values: Tensor, *, axis: int) -> Tensor:
    depth, axis = int(single(depth)), wrap_axis("OneHot", axis, indices.ndim + 1)
    chosen = ingle.expand_dims(indices.astype(ingle.int64), axis)
    classes = positions(depth, on.device, indices.ndim - axis)
    return ingle.where((chosen == classes) | (chosen + depth == classes), values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(
    on: Context, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    time = positions(x.shape[time_axis], on.device, x.ndim - time_axis - 1)
    lengths = lengths.reshape(with_size((1,) * x.ndim, batch_axis, -1))
    sources = ingle.where(time < lengths, lengths - 1 - time, time)
    return ingle.take_along_axis(x, sources, axis=time_axis)


@op("TopK", reads="k")
def top_k(
    on: Context, x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    values, indices = ingle.topk(x, single(k), axis=axis, largest=bool(largest))
    return values, indices.astype(ingle.int64)


@op("NonZero", "either")
def nonzero(on: Context, x: Value) -> Value:
    found = on.xp.stack(on.xp.nonzero(x if x.ndim else x.reshape((1,))))
    return on.astype(found[: x.ndim], ingle.int64)


@op("Compress", arrays="condition")
def compress(on: Context, x: Tensor, condition: Value, *, axis: int | None = None) -> Tensor:
    chosen = on.tensor(np.flatnonzero(condition))
    return ingle.take(x.reshape((-1,)) if axis is None else x, chosen, axis=axis or 0)


@op("Unique")
def unique(on: Context, x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Value, ...]:
    """The positions are found on the host, which needs their number anyway."""
    x, axis = (x.reshape((-1,)), 0) if axis is None else (x, wrap_axis("Unique", axis, x.ndim))
    rows = np.moveaxis(to_host(widened(x)), axis, 0)
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:])) if x.ndim > 1 else rows
    _, first, inverse, counts = np.unique(rows, True, True, True, axis=0 if x.ndim > 1 else None)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    found = first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    first, inverse, counts = (each.astype(np.int64) for each in found)
    return ingle.take(x, on.tensor(first), axis=axis), first, inverse, counts
