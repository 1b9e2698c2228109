"""Convolutions and sampling at computed points."""

from __future__ import annotations

import math
from typing import Any

import ingle
from ingle.functions.neural.convolution import with_bias
from ingle.functions.shape.windows import framed, overlap_add
from ingle.onnx.context import Context
from ingle.onnx.ops.windows import Ints, for_rank, halves, is_same, place
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


@op("Conv")
def convolve(
    on: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    placed = place(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    x, padding = placed.symmetric(x)
    window = placed.window
    return for_rank("conv", x)(x, weight, bias, window.stride, padding, window.dilation, group)


@op("ConvTranspose")
def convolve_transposed(
    on: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    transposed, rank = for_rank("conv_transpose", x), x.ndim - 2
    window, after, counts = place(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    before, extra = window.padding, tuple(output_padding or [0] * rank)
    whole = [a + b for a, b in zip(window.reach(counts), extra, strict=True)]
    if not output_shape and is_same(auto_pad):
        output_shape = [n * step for n, step in zip(counts, window.stride, strict=True)]
    if output_shape:
        totals = [a - b for a, b in zip(whole, output_shape[-rank:], strict=True)]
        # An output that is larger than the windows' reach grows at its end.
        before = tuple(halves([max(each, 0) for each in totals], auto_pad)[:rank])
        after = tuple(total - each for total, each in zip(totals, before, strict=True))
    steps = {"stride": window.stride, "dilation": window.dilation, "groups": group}
    if before == after and all(a < b for a, b in zip(extra, window.stride, strict=True)):
        return transposed(x, weight, bias, padding=before, output_padding=extra, **steps)
    extents = tuple(n - a - b for n, a, b in zip(whole, before, after, strict=True))
    cropped = framed(transposed(x, weight, **steps), tuple(-each for each in before), extents)
    return with_bias("ConvTranspose", cropped, bias, rank)


@op("DeformConv")
def convolve_deformed(
    on: Context,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    placed = place(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    x, padding = placed.symmetric(x)
    stride, dilation = placed.window.stride, placed.window.dilation
    return ingle.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask)


@op("Col2Im", reads="image_shape block_shape")
def columns_to_image(
    on: Context,
    x: Tensor,
    image_shape: list[int],
    block_shape: list[int],
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    placed = place(image_shape, block_shape, strides, dilations, pads)
    channels = x.shape[1] // math.prod(block_shape)
    parts = x.reshape((x.shape[0], channels, *block_shape, *placed.counts()))
    return overlap_add(parts, placed.window, placed.extents)


@op("GridSample")
def grid_sample(
    on: Context, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: Any
) -> Tensor:
    name: Any = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    dtype = ingle.result_type(x, grid)
    sampled = ingle.grid_sample(
        x.astype(dtype), grid.astype(dtype), name, padding_mode, bool(align_corners)
    )
    return sampled.astype(x.dtype)


@op("AffineGrid", reads="size")
def affine_grid(on: Context, theta: Tensor, size: list[int], *, align_corners: int) -> Tensor:
    return ingle.affine_grid(theta, tuple(size), bool(align_corners))
