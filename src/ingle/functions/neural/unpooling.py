"""The partial inverse of max pooling."""

from __future__ import annotations

import math

from ingle.autodiff.derived import derived_gradient
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape, ShapeLike, as_integers
from ingle.functions.shape.indexing import checked_index, scatter, signed
from ingle.functions.shape.windows import SlidingWindow, as_window, spatial_shape
from ingle.ir.checks import INTEGER, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import reshaped
from ingle.tensor.tensor import Tensor


def _extents(op: str, x: Tensor, window: SlidingWindow, output_size: ShapeLike | None) -> Shape:
    counts = spatial_shape(op, x, window.rank)
    axes = zip(counts, window.size, window.stride, window.padding, strict=True)
    sizes = tuple((count - 1) * step + size - 2 * pad for count, size, step, pad in axes)
    if output_size is not None:
        sizes = as_integers(op, "output_size", output_size)
    if len(sizes) not in (window.rank, x.ndim) or min(sizes) < 0:
        raise ShapeError(f"{op}: an input of shape {x.shape} can't give an output of size {sizes}")
    return sizes[-window.rank :]


def _unpooled(
    rank: int,
    x: Tensor,
    indices: Tensor,
    size: ShapeLike,
    stride: ShapeLike | None,
    padding: ShapeLike,
    output_size: ShapeLike | None,
) -> Tensor:
    op = f"max_unpool{rank}d"
    window = as_window(op, rank, size, size if stride is None else stride, padding, 1)
    extents = _extents(op, x, window, output_size)
    check_kind(op, check_tensor(op, indices).dtype, INTEGER, "indices")
    if indices.shape != x.shape:
        raise ShapeError(f"{op}: shape {x.shape} needs an index each, not shape {indices.shape}")
    return apply(_max_unpool, x, indices, extents=extents)


@derived_gradient
@composite()
def _max_unpool(x: Tensor, indices: Tensor, *, extents: Shape) -> Tensor:
    rank = len(extents)
    channels, count = x.shape[:-rank], math.prod(extents)
    places = apply(checked_index, signed(indices), size=count).flatten(-rank)
    zeros = filled((*channels, count), 0, x.dtype, x.device)
    return reshaped(scatter(zeros, places, x.flatten(-rank)), (*channels, *extents))


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    output_size: ShapeLike | None = None,
) -> Tensor:
    """`max_unpool2d` for `(batch, channels, length)`."""
    return _unpooled(1, x, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    output_size: ShapeLike | None = None,
) -> Tensor:
    """Zeros, with each result of `max_pool2d` back at the index that it came from.

    `output_size` is the shape that was pooled, or its spatial sizes. By default it is the least
    that gives the shape of `x`.
    """
    return _unpooled(2, x, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    /,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    output_size: ShapeLike | None = None,
) -> Tensor:
    """`max_unpool2d` for `(batch, channels, depth, height, width)`."""
    return _unpooled(3, x, indices, kernel_size, stride, padding, output_size)
