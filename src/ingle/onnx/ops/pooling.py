"""Pooling. Ingle's own functions serve where they can, and plain windows for the other cases."""

from __future__ import annotations

import math

import ingle
from ingle.core import dtypes
from ingle.core.shapes import Shape
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import framed, over_taps
from ingle.ir import ops
from ingle.onnx.context import Context
from ingle.onnx.ops.windows import Ints, Placed, for_rank, place
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


def _is_usual(placed: Placed) -> bool:
    """Whether Ingle's pooling functions take this window."""
    window = placed.window
    is_near = all(2 * pad <= span for pad, span in zip(window.padding, window.spans, strict=True))
    return placed.is_symmetric and is_near and window.rank <= 3


def _sums(x: Tensor, placed: Placed, counts: Shape) -> Tensor:
    return over_taps(ops.sum_, lambda seen: seen, placed.window, counts, (x, 0))


@op("MaxPool")
def max_pool(
    on: Context,
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    outputs: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> tuple[Tensor, ...]:
    placed = place(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window, counts = placed.window, placed.counts(ceil_mode)
    pool = for_rank("max_pool", x)
    if _is_usual(placed):
        peaks = pool(x, *window, bool(ceil_mode))
    else:
        lowest = -math.inf if x.dtype.is_inexact else dtypes.integer_range(x.dtype)[0]
        padded = framed(x, window.padding, window.reach(counts), lowest)
        peaks = pool(padded, window.size, window.stride, 0, window.dilation)
    if outputs == 1:
        return (peaks,)
    return peaks, _positions_of(peaks.detach(), x.detach(), placed, storage_order)


def _positions_of(peaks: Tensor, x: Tensor, placed: Placed, storage_order: int) -> Tensor:
    """Where each window's peak first occurs, counted through all of `x`."""
    extents, plane = placed.extents, math.prod(placed.extents)
    numbers = positions(plane, x.device)

    def if_peak(seen: Tensor, number: Tensor) -> Tensor:
        return ingle.where((seen == peaks) | (seen != seen), number, plane)

    sources = (x, 0), (numbers.reshape(extents), plane)
    found = over_taps(ops.min_, if_peak, placed.window, peaks.shape[2:], *sources)
    if storage_order:  # The spatial axes count in column-major order.
        axes = tuple(reversed(range(len(extents))))
        renumbered = ingle.permute_dims(numbers.reshape(extents[::-1]), axes)
        found = ingle.take(renumbered.reshape((plane,)), found)
    planes = ingle.arange(math.prod(x.shape[:2]), dtype=ingle.int64, device=x.device)
    return found + planes.reshape(x.shape[:2] + (1,) * len(extents)) * plane


@op("AveragePool")
def average_pool(
    on: Context,
    x: Tensor,
    *,
    auto_pad: str,
    count_include_pad: int,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    placed = place(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window, counts = placed.window, placed.counts(ceil_mode)
    if _is_usual(placed) and max(window.dilation) == 1:
        pool = for_rank("avg_pool", x)
        return pool(x, *window[:3], bool(ceil_mode), bool(count_include_pad))
    sums = _sums(widened(x), placed, counts)
    if count_include_pad and max(window.dilation) > 1:
        # The standard counts what `ceil_mode` adds as padding. PyTorch doesn't, and so its exports
        # mustn't, but it has no dilated average.
        return (sums / math.prod(window.size)).astype(x.dtype)
    if count_include_pad:
        placed = place(placed.padded, kernel_shape, strides, dilations, None)
    counted = ingle.ones(placed.extents, dtype=sums.dtype, device=on.device)
    return (sums / _sums(counted, placed, counts)).astype(x.dtype)


@op("LpPool")
def lp_pool(
    on: Context,
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    p: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    placed = place(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    sums = _sums(abs(widened(x)) ** p, placed, placed.counts(ceil_mode))
    return (sums ** (1 / p)).astype(x.dtype)


@op("MaxUnpool", reads="shape")
def max_unpool(
    on: Context,
    x: Tensor,
    indices: Tensor,
    shape: list[int] | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The indices count through the whole result, where `max_unpool2d`'s count through a plane."""
    if shape is None:
        window, after, counts = place(x.shape[2:], kernel_shape, strides, None, pads)
        sizes = zip(window.reach(counts), window.padding, after, strict=True)
        shape = [*x.shape[:2], *(n - a - b for n, a, b in sizes)]
    zeros = ingle.zeros((math.prod(shape),), dtype=x.dtype, device=on.device)
    return ingle.scatter(zeros, indices.reshape((-1,)), x.reshape((-1,))).reshape(tuple(shape))


def _spatial_axes(x: Tensor) -> Shape:
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool")
def global_average_pool(on: Context, x: Tensor) -> Tensor:
    return ingle.mean(x, _spatial_axes(x), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(on: Context, x: Tensor) -> Tensor:
    return ingle.max(x, _spatial_axes(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(on: Context, x: Tensor, *, p: int) -> Tensor:
    return ingle.linalg.vector_norm(x, axis=_spatial_axes(x), keepdims=True, ord=p)
