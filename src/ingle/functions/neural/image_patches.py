"""Moving pixels between an image's spatial axes and its channels."""

from __future__ import annotations

import math

from ingle.core.errors import ShapeError
from ingle.core.shapes import ShapeLike, as_integer
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import moveaxis, reshape
from ingle.functions.shape.windows import as_window, overlap_add, patches, per_axis, spatial_shape
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def im2col(
    x: Tensor,
    /,
    kernel_size: ShapeLike,
    dilation: ShapeLike = 1,
    padding: ShapeLike = 0,
    stride: ShapeLike = 1,
) -> Tensor:
    """Each window of `(batch, channels, height, width)` as a column: PyTorch's `unfold`.

    The result is `(batch, channels * taps, windows)`.
    """
    window = as_window("im2col", 2, kernel_size, stride, padding, dilation)
    counts = window.counts("im2col", spatial_shape("im2col", x, 2))
    shape = (*x.shape[:-3], x.shape[-3] * math.prod(window.size), math.prod(counts))
    return reshape(patches(x, window, counts), shape)


def col2im(
    x: Tensor,
    /,
    output_size: ShapeLike,
    kernel_size: ShapeLike,
    dilation: ShapeLike = 1,
    padding: ShapeLike = 0,
    stride: ShapeLike = 1,
) -> Tensor:
    """Columns added back where `im2col` would read them: PyTorch's `fold`."""
    window = as_window("col2im", 2, kernel_size, stride, padding, dilation)
    extents = per_axis("col2im", "output_size", output_size, 2)
    counts, taps = window.counts("col2im", extents), math.prod(window.size)
    fits = check_tensor("col2im", x).ndim in (2, 3) and x.shape[-1] == math.prod(counts)
    if not fits or x.shape[-2] % taps:
        raise ShapeError(
            f"col2im: needs shape (batch, channels * {taps}, {math.prod(counts)}), got {x.shape}"
        )
    parts = reshape(widened(x), (*x.shape[:-2], x.shape[-2] // taps, *window.size, *counts))
    return converted(overlap_add(parts, window, extents), x.dtype)


def pixel_shuffle(x: Tensor, /, upscale_factor: int) -> Tensor:
    """`(..., channels * r * r, height, width)` as `(..., channels, height * r, width * r)`."""
    r = as_integer("pixel_shuffle", "upscale_factor", upscale_factor)
    if check_tensor("pixel_shuffle", x).ndim < 3 or r < 1 or x.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle: the channels of {x.shape} form no blocks of {r} by {r}")
    *batch, channels, height, width = x.shape
    blocks = reshape(x, (*batch, channels // r**2, r, r, height, width))
    shape = (*batch, channels // r**2, height * r, width * r)
    return reshape(moveaxis(blocks, (-4, -3), (-3, -1)), shape, copy=True)


def pixel_unshuffle(x: Tensor, /, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = as_integer("pixel_unshuffle", "downscale_factor", downscale_factor)
    if check_tensor("pixel_unshuffle", x).ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: the pixels of {x.shape} form no blocks of {r} by {r}")
    *batch, channels, height, width = x.shape
    blocks = reshape(x, (*batch, channels, height // r, r, width // r, r))
    shape = (*batch, channels * r**2, height // r, width // r)
    return reshape(moveaxis(blocks, (-3, -1), (-4, -3)), shape, copy=True)
