"""The greatest element, or the average, of each window."""

from __future__ import annotations

import math
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DType, Number
from ingle.core.errors import ArgumentError
from ingle.core.shapes import Shape, ShapeLike, as_integer
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import (
    SlidingWindow,
    as_window,
    over_taps,
    overlap_add,
    patches,
    spatial_shape,
)
from ingle.ir import ops
from ingle.ir.checks import FLOAT, REAL, check_kind
from ingle.ir.op import Call
from ingle.tensor.batching import batching, in_first_axis, linear
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def _pool_window(
    op: str,
    rank: int,
    x: Tensor,
    size: ShapeLike,
    stride: ShapeLike | None,
    padding: ShapeLike,
    dilation: ShapeLike,
    ceil_mode: bool,
) -> dict[str, Any]:
    """The attributes of a pooling op: the window, and how many times it fits."""
    window = as_window(op, rank, size, size if stride is None else stride, padding, dilation)
    if any(2 * pad > span for pad, span in zip(window.padding, window.spans, strict=True)):
        raise ArgumentError(
            f"{op}: padding {window.padding} may be at most half of the window {window.spans}"
        )
    counts = window.counts(op, spatial_shape(op, x, rank), bool(ceil_mode))
    return {"window": tuple(window), "counts": counts}


def _lowest(dtype: DType) -> Number:
    return -math.inf if dtype.is_inexact else dtypes.integer_range(dtype)[0]


def _per_tap(x: Tensor, rank: int) -> Tensor:
    """A value for each window, shaped to broadcast against `patches`."""
    return reshaped(x, (*x.shape[:-rank], *(1,) * rank, *x.shape[-rank:]))


def _numbered(x: Tensor, rank: int) -> tuple[Tensor, int]:
    """The flat position of each spatial element, and a number past them all."""
    count = math.prod(x.shape[-rank:])
    return reshaped(positions(count, x.device), x.shape[-rank:]), count


@composite()
def _max_pool(x: Tensor, *, window: tuple[Shape, ...], counts: Shape) -> Tensor:
    check_kind("max_pool", x.dtype, REAL)
    return over_taps(
        ops.max_, lambda seen: seen, SlidingWindow(*window), counts, (x, _lowest(x.dtype))
    )


@composite()
def _max_pool_positions(x: Tensor, peaks: Tensor, *, window: tuple[Shape, ...]) -> Tensor:
    """Where each window's peak first occurs."""
    rank = len(window[0])
    numbers, nowhere = _numbered(x, rank)

    def if_peak(seen: Tensor, number: Tensor) -> Tensor:
        return where((seen == peaks) | (seen != seen), number, nowhere)

    sources = (x, 0), (numbers, nowhere)
    return over_taps(ops.min_, if_peak, SlidingWindow(*window), peaks.shape[-rank:], *sources)


@composite()
def _max_pool_backward(g: Tensor, x: Tensor, peaks: Tensor, *, window: tuple[Shape, ...]) -> Tensor:
    rank = len(window[0])
    winners = apply(_max_pool_positions, x, peaks, window=window)
    numbers, nowhere = _numbered(x, rank)
    won = patches(numbers, SlidingWindow(*window), g.shape[-rank:], nowhere) == _per_tap(
        winners, rank
    )
    parts = where(won, _per_tap(widened(g), rank), 0)
    return converted(overlap_add(parts, SlidingWindow(*window), x.shape[-rank:]), g.dtype)


gradient(_max_pool, lambda g, x, out, window: apply(_max_pool_backward, g, x, out, window=window))


def _divided(sums: Tensor, extents: Shape, window: SlidingWindow, padding_counts: bool) -> Tensor:
    """Each window's sum over the number of elements in it."""
    counts = sums.shape[-window.rank :]
    divisor: Tensor | int = 1
    axes = zip(extents, counts, window.size, window.stride, window.padding, strict=True)
    for axis, (extent, count, size, step, pad) in enumerate(axes):
        low, high = (0, extent + 2 * pad) if padding_counts else (pad, extent + pad)
        if low == 0 and (count - 1) * step + size <= high:
            divisor = divisor * size
        else:
            starts = positions(count, sums.device, window.rank - axis - 1) * step
            divisor = divisor * ((starts + size).clip(max=high) - starts.clip(min=low))
    return sums / (divisor if isinstance(divisor, int) else converted(divisor, sums.dtype))


@composite()
def _window_sums(x: Tensor, *, window: tuple[Shape, ...], counts: Shape) -> Tensor:
    return over_taps(ops.sum_, lambda seen: seen, SlidingWindow(*window), counts, (x, 0))


@composite()
def _window_sums_backward(g: Tensor, *, window: tuple[Shape, ...], extents: Shape) -> Tensor:
    rank = len(extents)
    shape = (*g.shape[:-rank], *window[0], *g.shape[-rank:])
    return overlap_add(broadcasted(_per_tap(g, rank), shape), SlidingWindow(*window), extents)


@composite()
def _avg_pool(
    x: Tensor,
    *,
    window: tuple[Shape, ...],
    counts: Shape,
    padding_counts: bool,
    divisor: int | None,
) -> Tensor:
    check_kind("avg_pool", x.dtype, FLOAT)
    sums = apply(_window_sums, widened(x), window=window, counts=counts)
    if divisor:
        return converted(sums / divisor, x.dtype)
    extents = x.shape[-len(counts) :]
    return converted(_divided(sums, extents, SlidingWindow(*window), padding_counts), x.dtype)


def _avg_pool_gradient(g: Tensor, call: Call, padding_counts: bool, divisor: int | None) -> Tensor:
    window, g = SlidingWindow(*call.attrs["window"]), widened(g)
    extents = call.inputs[0].shape[-window.rank :]
    shares = g / divisor if divisor else _divided(g, extents, window, padding_counts)
    return apply(_window_sums_backward, shares, window=tuple(window), extents=extents)


gradient(_avg_pool, _avg_pool_gradient)
batching(in_first_axis, _max_pool, _max_pool_positions, _max_pool_backward, _avg_pool)
batching(in_first_axis, _window_sums_backward)
linear(_avg_pool)


def _peaks(x: Tensor, attrs: dict[str, Any], return_indices: bool) -> Any:
    peaks = apply(_max_pool, x, **attrs)
    if not return_indices:
        return peaks
    found = apply(_max_pool_positions, x, peaks, window=attrs["window"])
    return peaks, converted(found, x.device.settings.int_dtype)


def _averages(
    x: Tensor, attrs: dict[str, Any], padding_counts: bool, divisor: int | None
) -> Tensor:
    if divisor is not None and not (divisor := as_integer("avg_pool", "divisor_override", divisor)):
        raise ArgumentError("avg_pool: divisor_override can't be 0")
    return apply(_avg_pool, x, **attrs, padding_counts=bool(padding_counts), divisor=divisor)


def max_pool1d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for `(batch, channels, length)`."""
    attrs = _pool_window("max_pool1d", 1, x, kernel_size, stride, padding, dilation, ceil_mode)
    return _peaks(x, attrs, return_indices)


def max_pool2d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest element of each window of `(batch, channels, height, width)`.

    The stride defaults to the window's size. `return_indices` gives a pair: the result, and each
    element's flat position within its channel. In a tie, the first gets the gradient.
    """
    attrs = _pool_window("max_pool2d", 2, x, kernel_size, stride, padding, dilation, ceil_mode)
    return _peaks(x, attrs, return_indices)


def max_pool3d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for `(batch, channels, depth, height, width)`."""
    attrs = _pool_window("max_pool3d", 3, x, kernel_size, stride, padding, dilation, ceil_mode)
    return _peaks(x, attrs, return_indices)


def avg_pool1d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for `(batch, channels, length)`."""
    attrs = _pool_window("avg_pool1d", 1, x, kernel_size, stride, padding, 1, ceil_mode)
    return _averages(x, attrs, count_include_pad, divisor_override)


def avg_pool2d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window of `(batch, channels, height, width)`.

    The stride defaults to the window's size. With `ceil_mode`, a last window may hang over the end.
    """
    attrs = _pool_window("avg_pool2d", 2, x, kernel_size, stride, padding, 1, ceil_mode)
    return _averages(x, attrs, count_include_pad, divisor_override)


def avg_pool3d(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for `(batch, channels, depth, height, width)`."""
    attrs = _pool_window("avg_pool3d", 3, x, kernel_size, stride, padding, 1, ceil_mode)
    return _averages(x, attrs, count_include_pad, divisor_override)
