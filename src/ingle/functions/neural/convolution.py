"""Convolutions over one, two and three spatial axes, with the channels ahead of them."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape, ShapeLike, as_integer
from ingle.functions.arguments import as_choice
from ingle.functions.autocasting import autocasts_to_half
from ingle.functions.neural.convolution_ops import (
    convolution,
    convolution_input_gradient,
    result_shape,
)
from ingle.functions.shape.windows import SlidingWindow, as_window, framed, per_axis, spatial_shape
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor

Padding: TypeAlias = ShapeLike | Literal["valid", "same"]


def weight_window(
    op: str, rank: int, weight: Tensor, stride: ShapeLike, padding: ShapeLike, dilation: ShapeLike
) -> SlidingWindow:
    if check_tensor(op, weight).ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ShapeError(
            f"{op}: the weight needs two channel axes and a window of {rank} axes, "
            f"got shape {weight.shape}"
        )
    return as_window(op, rank, weight.shape[2:], stride, padding, dilation)


def with_bias(op: str, x: Tensor, bias: Tensor | None, rank: int) -> Tensor:
    if bias is None:
        return x
    if check_tensor(op, bias).shape != (channels := x.shape[-rank - 1],):
        raise ShapeError(f"{op}: {channels} output channels need one bias each, not {bias.shape}")
    total = x + reshaped(bias, (channels,) + (1,) * rank)
    return converted(total, x.dtype) if total.dtype.kind == x.dtype.kind else total


def _as_batch(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else x[None]


def _padded_by_name(
    op: str, x: Tensor, window: SlidingWindow, name: str
) -> tuple[Tensor, SlidingWindow]:
    if as_choice(op, "padding, unless a number,", name, "valid", "same") == "valid":
        return x, window
    if max(window.stride) > 1:
        raise ArgumentError(f"{op}: padding='same' needs a stride of 1, not {window.stride}")
    # A window of even length needs one more zero after than before.
    extents = tuple(n + 1 - span % 2 for n, span in zip(x.shape[2:], window.spans, strict=True))
    padding = tuple((span - 1) // 2 for span in window.spans)
    return framed(x, window.padding, extents), window._replace(padding=padding)


def _convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: ShapeLike,
    padding: Padding,
    dilation: ShapeLike,
    groups: int,
) -> Tensor:
    op = f"conv{rank}d"
    spatial_shape(op, x, rank)
    batch, groups = _as_batch(x, rank), as_integer(op, "groups", groups)
    if isinstance(padding, str):
        window = weight_window(op, rank, weight, stride, 0, dilation)
        batch, window = _padded_by_name(op, batch, window, padding)
    else:
        window = weight_window(op, rank, weight, stride, padding, dilation)
    try:
        result = apply(convolution, batch, weight, groups=groups, **_steps(window))
    except (ArgumentError, ShapeError):
        result_shape(op, batch.shape, weight.shape, window, groups)  # It names the user's function.
        raise
    return with_bias(op, reshaped(result, result.shape[-x.ndim :]), bias, rank)


def _steps(window: SlidingWindow) -> dict[str, Shape]:
    return {"stride": window.stride, "padding": window.padding, "dilation": window.dilation}


def _transposed_extents(
    op: str, counts: Shape, window: SlidingWindow, output_padding: ShapeLike
) -> Shape:
    extras = per_axis(op, "output_padding", output_padding, window.rank, least=0)
    if any(n >= max(pair) for n, *pair in zip(extras, window.stride, window.dilation, strict=True)):
        raise ArgumentError(
            f"{op}: output_padding {extras} must be less than the stride {window.stride} "
            f"or the dilation {window.dilation}"
        )
    sizes = zip(window.reach(counts), window.padding, extras, strict=True)
    extents = tuple(reach - 2 * pad + extra for reach, pad, extra in sizes)
    if min(*extents, *counts) < 1:
        raise ShapeError(f"{op}: sizes {counts} with padding {window.padding} leave no output")
    return extents


def _transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: ShapeLike,
    padding: ShapeLike,
    output_padding: ShapeLike,
    groups: int,
    dilation: ShapeLike,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    window = weight_window(op, rank, weight, stride, padding, dilation)
    extents = _transposed_extents(op, spatial_shape(op, x, rank), window, output_padding)
    groups = as_integer(op, "groups", groups)
    if groups < 1 or x.shape[-rank - 1] != weight.shape[0] or weight.shape[0] % groups:
        raise ShapeError(
            f"{op}: input {x.shape} and weight {weight.shape} don't fit groups={groups}: the "
            "weight must be (input channels, output channels / groups, ...), and groups must "
            "divide both counts"
        )
    # Output padding of a stride or more makes room for windows that have no input.
    batch = framed(_as_batch(x, rank), (0,) * rank, window.counts(op, extents))
    result = apply(
        convolution_input_gradient, batch, weight, extents=extents, groups=groups, **_steps(window)
    )
    return with_bias(op, reshaped(result, result.shape[-x.ndim :]), bias, rank)


@autocasts_to_half
def conv1d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for `(batch, inputs, length)`."""
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups)


@autocasts_to_half
def conv2d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of `(batch, inputs, height, width)` with a weight, plus `bias`.

    The weight is `(outputs, inputs / groups, height, width)`. The batch axis may be left out.
    """
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups)


@autocasts_to_half
def conv3d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for `(batch, inputs, depth, height, width)`."""
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups)


@autocasts_to_half
def conv_transpose1d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: ShapeLike = 0,
    output_padding: ShapeLike = 0,
    groups: int = 1,
    dilation: ShapeLike = 1,
) -> Tensor:
    """`conv_transpose2d` for `(batch, inputs, length)`."""
    return _transposed(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


@autocasts_to_half
def conv_transpose2d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: ShapeLike = 0,
    output_padding: ShapeLike = 0,
    groups: int = 1,
    dilation: ShapeLike = 1,
) -> Tensor:
    """The transpose of `conv2d`, for a weight `(inputs, outputs / groups, height, width)`.

    A stride maps several sizes to one, and `output_padding` picks among them.
    """
    return _transposed(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


@autocasts_to_half
def conv_transpose3d(
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: ShapeLike = 0,
    output_padding: ShapeLike = 0,
    groups: int = 1,
    dilation: ShapeLike = 1,
) -> Tensor:
    """`conv_transpose2d` for `(batch, inputs, depth, height, width)`."""
    return _transposed(3, x, weight, bias, stride, padding, output_padding, groups, dilation)
