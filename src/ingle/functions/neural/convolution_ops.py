"""Convolution and its two gradients: three ops, each of which has the other two as gradients.

`x` is `(batch, inputs, *extents)`, the weight is `(outputs, inputs / groups, *window)`, and
`upstream` is shaped like the result. `stride`, `padding` and `dilation` hold a number for each
spatial axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import flip, moveaxis
from ingle.functions.shape.windows import (
    FEW_TAPS,
    SlidingWindow,
    as_window,
    framed,
    overlap_add,
    patches,
    shifted,
)
from ingle.ir.checks import NUMERIC, check_kind
from ingle.ir.op import Call, common_dtype
from ingle.tensor.batching import Batch, batching, bilinear, summing
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def result_shape(op: str, x: Shape, weight: Shape, window: SlidingWindow, groups: int) -> Shape:
    if groups.__class__ is not int or groups < 1:
        raise ArgumentError(f"{op}: groups is an integer of at least 1, not {groups!r}")
    if not len(x) == len(weight) == window.rank + 2:
        raise ShapeError(f"{op}: input {x} and weight {weight} need {window.rank + 2} axes each")
    if x[1] != weight[1] * groups or weight[0] % groups:
        raise ShapeError(
            f"{op}: input {x} and weight {weight} don't fit groups={groups}: the weight must be "
            "(output channels, input channels / groups, ...), and groups must divide both counts"
        )
    return (x[0], weight[0], *window.counts(op, x[2:]))


def _window(size: Shape, stride: Shape, padding: Shape, dilation: Shape) -> SlidingWindow:
    window = as_window("convolution", len(size), size, stride, padding, dilation)
    if window[1:] != (stride, padding, dilation):
        raise ArgumentError(f"convolution: {window} needs a number for each spatial axis")
    return window


def _check_upstream(g: Tensor, x: Shape, weight: Shape, window: SlidingWindow, groups: int) -> None:
    check_kind("convolution", g.dtype, NUMERIC)
    if g.shape != (expected := result_shape("convolution", x, weight, window, groups)):
        raise ShapeError(f"convolution: the gradient has shape {g.shape}, not {expected}")


def _columns(x: Tensor, window: SlidingWindow, counts: Shape, groups: int) -> Tensor:
    """im2col as a view: `(batch, groups, inputs / groups, *window, *counts)`."""
    if window.reach(counts) == counts and not any(window.padding):
        x = framed(x, window.padding, counts)
    else:
        x = patches(x, window, counts)
    return reshaped(x, (x.shape[0], groups, x.shape[1] // groups, *window.size, *counts))


def _side_by_side(columns: Tensor, rank: int) -> Tensor:
    """One matrix for each group, with a column for each position of each sample."""
    batch, groups, *rest = columns.shape
    shape = (groups, math.prod(rest[:-rank]), batch * math.prod(rest[-rank:]))
    return reshaped(moveaxis(columns, 0, -rank - 1), shape)


def _grouped_matmul(matrices: Tensor, columns: Tensor, rank: int) -> Tensor:
    """Each group's matrix times its columns: `(batch, groups, rows, *counts)`."""
    (groups, rows, depth), batch, counts = matrices.shape, columns.shape[0], columns.shape[-rank:]
    if math.prod(counts) < rows:
        # The weights are larger than a sample's columns, so use one product for the whole batch.
        product = matrices @ _side_by_side(columns, rank)
        return moveaxis(reshaped(product, (groups, rows, batch, *counts)), 2, 0)
    product = matrices @ reshaped(columns, (batch, groups, depth, math.prod(counts)))
    return reshaped(product, (batch, groups, rows, *counts))


def _as_matrices(weight: Tensor, groups: int) -> Tensor:
    return reshaped(weight, (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))


def _is_depthwise(weight: Shape, groups: int) -> bool:
    return groups > 1 and weight[1] == 1


def _depthwise(x: Tensor, weight: Tensor, window: SlidingWindow, counts: Shape) -> Tensor:
    channels, spread = x.shape[1], (1,) * window.rank
    x = widened(x)[:, :, None]
    factors = reshaped(weight, (channels, weight.shape[0] // channels, *window.size, *spread))
    if math.prod(window.size) > FEW_TAPS:
        taps = tuple(range(3, 3 + window.rank))
        return (patches(x, window, counts) * factors).sum(taps)
    seen = zip(window.taps(), shifted(x, window, counts), strict=True)
    terms = (part * factors[:, :, *tap] for tap, part in seen)
    return sum(terms, next(terms))


def _convolve(x: Tensor, weight: Tensor, window: SlidingWindow, groups: int) -> Tensor:
    shape = result_shape("convolution", x.shape, weight.shape, window, groups)
    if _is_depthwise(weight.shape, groups):
        return converted(reshaped(_depthwise(x, weight, window, shape[2:]), shape), x.dtype)
    columns = _columns(x, window, shape[2:], groups)
    return reshaped(_grouped_matmul(_as_matrices(weight, groups), columns, window.rank), shape)


@composite(promotion=common_dtype)
def convolution(
    x: Tensor, weight: Tensor, *, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Tensor:
    check_kind("convolution", x.dtype, NUMERIC)
    return _convolve(x, weight, _window(weight.shape[2:], stride, padding, dilation), groups)


def _reversed(weight: Tensor, groups: int) -> Tensor:
    """The weight of the transposed convolution: channels swapped, and the window flipped."""
    outputs, inputs, *size = weight.shape
    grouped = reshaped(weight, (groups, outputs // groups, inputs, *size)).swapaxes(1, 2)
    mirrored = flip(grouped, axis=tuple(range(3, grouped.ndim)))
    return reshaped(mirrored, (groups * inputs, outputs // groups, *size))


@composite(promotion=common_dtype)
def convolution_input_gradient(
    upstream: Tensor,
    weight: Tensor,
    *,
    extents: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """Also the transposed convolution of `upstream`. `extents` are the result's spatial sizes."""
    window = _window(weight.shape[2:], stride, padding, dilation)
    shape = (*upstream.shape[:1], weight.shape[1] * groups, *extents)
    _check_upstream(upstream, shape, weight.shape, window, groups)
    if max(stride) == 1 < max(window.size):
        margins = tuple(span - 1 - pad for span, pad in zip(window.spans, padding, strict=True))
        padded = framed(upstream, margins, window.reach(extents))
        unpadded = window._replace(padding=(0,) * window.rank)
        return _convolve(padded, _reversed(weight, groups), unpadded, groups)
    matrices, counts = _as_matrices(weight, groups).mT, upstream.shape[2:]
    grouped = reshaped(upstream, (upstream.shape[0], groups, upstream.shape[1] // groups, *counts))
    if upstream.shape[1] == groups:
        parts = widened(grouped) * reshaped(matrices, matrices.shape[:2] + (1,) * window.rank)
    else:
        parts = widened(_grouped_matmul(matrices, grouped, window.rank))
    parts = reshaped(parts, (*shape[:2], *window.size, *counts))
    return converted(overlap_add(parts, window, extents), upstream.dtype)


@composite(promotion=common_dtype)
def convolution_weight_gradient(
    upstream: Tensor,
    x: Tensor,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """`size` is the weight's spatial shape."""
    window = _window(size, stride, padding, dilation)
    shape = (upstream.shape[1], x.shape[1] // groups, *size)
    _check_upstream(upstream, x.shape, shape, window, groups)
    counts, rank = upstream.shape[2:], window.rank
    columns = _columns(x, window, counts, groups)
    grouped = reshaped(upstream, (upstream.shape[0], groups, upstream.shape[1] // groups, *counts))
    if _is_depthwise(shape, groups):
        spread = reshaped(widened(grouped), (*grouped.shape[:3], *(1,) * rank, *counts))
        return converted(
            reshaped((spread * columns).sum((0, *range(-rank, 0))), shape), upstream.dtype
        )
    return reshaped(_side_by_side(grouped, rank) @ _side_by_side(columns, rank).mT, shape)


def _shared(call: Call) -> dict[str, Any]:
    return {name: call.attrs[name] for name in ("stride", "padding", "dilation", "groups")}


def _result(x: Tensor, weight: Tensor, call: Call) -> Tensor:
    return apply(convolution, x, weight, **_shared(call))


def _input(g: Tensor, weight: Tensor, call: Call, operand: int) -> Tensor:
    extents = call.inputs[operand].shape[2:]
    return apply(convolution_input_gradient, g, weight, extents=extents, **_shared(call))


def _weight(g: Tensor, x: Tensor, call: Call) -> Tensor:
    size = call.inputs[1].shape[2:]
    return apply(convolution_weight_gradient, g, x, size=size, **_shared(call))


gradient(
    convolution,
    lambda g, weight, call: _input(g, weight, call, 0),
    _weight,
)
gradient(
    convolution_input_gradient,
    lambda g, weight, call: _result(g, weight, call),
    lambda g, upstream, call: _weight(upstream, g, call),
)
gradient(
    convolution_weight_gradient,
    lambda g, x, call: _result(x, g, call),
    lambda g, upstream, call: _input(upstream, g, call, 1),
)


def _in_groups(batch: Batch, position: int) -> Tensor:
    """Each example's channels, side by side."""
    samples, channels, *rest = batch.call.inputs[position].shape
    return reshaped(batch.whole(position).swapaxes(0, 1), (samples, batch.size * channels, *rest))


def _batched_convolution(batch: Batch) -> Sequence[Tensor]:
    """Examples that share a weight are more samples, and otherwise they are more groups."""
    if not batch.mapped[1]:
        return batch.apply(batch.folded(0), batch.operands[1])
    groups, (samples, *rest) = batch.call.attrs["groups"], batch.call.output.shape
    if not batch.mapped[0] and groups == 1 and batch.call.op is convolution:
        (result,) = batch.apply(batch.operands[0], batch.folded(1))
    else:
        (result,) = batch.apply(_in_groups(batch, 0), batch.folded(1), groups=batch.size * groups)
    return [reshaped(result, (samples, batch.size, *rest)).swapaxes(0, 1)]


def _batched_weight_gradient(batch: Batch) -> Sequence[Tensor]:
    groups = batch.call.attrs["groups"]
    if not batch.mapped[1] and groups == 1:
        return batch.apply(_in_groups(batch, 0), batch.operands[1])
    return batch.apply(_in_groups(batch, 0), _in_groups(batch, 1), groups=batch.size * groups)


batching(_batched_convolution, convolution, convolution_input_gradient)
batching(_batched_weight_gradient, convolution_weight_gradient)
summing(lambda b: b.apply(b.folded(0), b.folded(1))[0], convolution_weight_gradient)
bilinear(convolution, convolution_input_gradient, convolution_weight_gradient)
