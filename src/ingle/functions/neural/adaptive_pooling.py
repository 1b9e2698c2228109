"""Pooling to a given size. Of `n` windows over `size` elements, window `i` runs from
`floor(i * size / n)` up to `ceil((i + 1) * size / n)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape
from ingle.device.device import Device
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions, scatter_sum, take, take_along_axis
from ingle.functions.shape.windows import per_axis, spatial_shape
from ingle.ir.checks import FLOAT, REAL, check_kind
from ingle.tensor.batching import batching, in_first_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

OutputSize: TypeAlias = int | Sequence[int | None]


def _counts(op: str, x: Tensor, output_size: OutputSize, rank: int) -> Shape:
    extents = spatial_shape(op, x, rank)
    if 0 in extents:
        raise ShapeError(f"{op}: shape {x.shape} has no elements to pool")
    sizes: Any = output_size
    if isinstance(sizes, Sequence) and len(sizes) == rank:
        sizes = [own if n is None else n for n, own in zip(sizes, extents, strict=True)]
    return per_axis(op, "output_size", sizes, rank)


def _windows(extent: int, count: int, device: Device) -> tuple[Tensor, Tensor]:
    """Each window's positions, as rows of one length, and the last that belongs to each."""
    longest = 1 - (math.gcd(extent, count) - extent) // count
    scaled = converted(positions(count, device, 1), dtypes.index_dtype(extent * (count + 1)))
    scaled = scaled * extent
    return scaled // count + positions(longest, device), (scaled + (extent - 1)) // count


def _average_along(x: Tensor, axis: int, count: int) -> Tensor:
    members, last = _windows(x.shape[axis], count, x.device)
    spread = (1,) * (x.ndim - axis - 1)
    belongs = reshaped(members <= last, members.shape + spread)
    sums = where(belongs, take(x, members.clip(max=last), axis=axis), 0).sum(axis + 1)
    return sums / converted(reshaped(last - members[:, :1] + 1, (count, *spread)), x.dtype)


@derived_gradient
@composite()
def adaptive_avg_pool(x: Tensor, *, counts: Shape) -> Tensor:
    check_kind("adaptive_avg_pool", x.dtype, FLOAT)
    first, wide = x.ndim - len(counts), widened(x)
    pairs = list(zip(x.shape[first:], counts, strict=True))
    if not any(extent % count for extent, count in pairs):
        blocks = [size for extent, count in pairs for size in (count, extent // count)]
        wide = reshaped(wide, (*x.shape[:first], *blocks))
        return converted(wide.mean(tuple(range(first + 1, wide.ndim, 2))), x.dtype)
    for axis, count in enumerate(counts, first):
        wide = _average_along(wide, axis, count)
    return converted(wide, x.dtype)


@composite()
def _adaptive_max_pool(x: Tensor, *, counts: Shape) -> tuple[Tensor, Tensor]:
    check_kind("adaptive_max_pool", x.dtype, REAL)
    rank = len(counts)
    leading, extents = x.shape[:-rank], x.shape[-rank:]
    flat: Any = 0
    for axis, (extent, count) in enumerate(zip(extents, counts, strict=True)):
        members, last = _windows(extent, count, x.device)
        shape = (count, *(1,) * (rank - 1), members.shape[1], *(1,) * (rank - axis - 1))
        flat = flat * extent + reshaped(members.clip(max=last), shape)  # Repeats the last element.
    flat = flat.reshape(*(1,) * len(leading), math.prod(counts), -1)
    rows = reshaped(x, (*leading, math.prod(extents)))
    best = take_along_axis(rows.detach()[..., None, :], flat).argmax(-1, keepdims=True)
    winners, shape = take_along_axis(flat, best)[..., 0], (*leading, *counts)
    return reshaped(take_along_axis(rows, winners), shape), reshaped(winners, shape)


@composite()
def _adaptive_max_pool_backward(g: Tensor, winners: Tensor, *, extents: Shape) -> Tensor:
    rank = len(extents)
    flat = scatter_sum(g.flatten(-rank), winners.flatten(-rank), g.ndim - rank, math.prod(extents))
    return reshaped(flat, (*g.shape[:-rank], *extents))


gradient(
    _adaptive_max_pool,
    lambda g_first, out, counts, call: apply(
        _adaptive_max_pool_backward, g_first, out[1], extents=call.inputs[0].shape[-len(counts) :]
    ),
)


def _peaks(rank: int, x: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    counts = _counts(f"adaptive_max_pool{rank}d", x, output_size, rank)
    peaks, winners = apply_many(_adaptive_max_pool, x, counts=counts)
    return (peaks, converted(winners, x.device.settings.int_dtype)) if return_indices else peaks


def adaptive_avg_pool1d(x: Tensor, /, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for `(batch, channels, length)`."""
    return apply(adaptive_avg_pool, x, counts=_counts("adaptive_avg_pool1d", x, output_size, 1))


def adaptive_avg_pool2d(x: Tensor, /, output_size: OutputSize) -> Tensor:
    """Averages of `(batch, channels, height, width)`, at `output_size`. `None` keeps a size."""
    return apply(adaptive_avg_pool, x, counts=_counts("adaptive_avg_pool2d", x, output_size, 2))


def adaptive_avg_pool3d(x: Tensor, /, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for `(batch, channels, depth, height, width)`."""
    return apply(adaptive_avg_pool, x, counts=_counts("adaptive_avg_pool3d", x, output_size, 3))


def adaptive_max_pool1d(x: Tensor, /, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for `(batch, channels, length)`."""
    return _peaks(1, x, output_size, return_indices)


def adaptive_max_pool2d(x: Tensor, /, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Peaks of `(batch, channels, height, width)`, at `output_size`. See `max_pool2d`."""
    return _peaks(2, x, output_size, return_indices)


def adaptive_max_pool3d(x: Tensor, /, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for `(batch, channels, depth, height, width)`."""
    return _peaks(3, x, output_size, return_indices)


batching(in_first_axis, adaptive_avg_pool)
