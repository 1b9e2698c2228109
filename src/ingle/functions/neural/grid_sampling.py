"""Reading an image between its pixels, at positions that are themselves tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape, ShapeLike, as_integers
from ingle.functions.arguments import as_choice
from ingle.functions.elementwise.arithmetic import floor, round
from ingle.functions.elementwise.logic import where
from ingle.functions.neural.activations import hardtanh
from ingle.functions.neural.convolution import weight_window, with_bias
from ingle.functions.neural.convolution_ops import result_shape
from ingle.functions.neural.interpolation import cubic_weights
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions, take_along_axis
from ingle.functions.shape.windows import SlidingWindow
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


class _Tap(NamedTuple):
    """One of the neighbours, along one axis, of each point."""

    position: Tensor
    inside: Tensor
    weight: Any


def _brought_inside(place: Tensor, extent: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return place
    margin = 0 if align_corners else 0.5
    if padding_mode == "reflection" and (span := extent - 1 + 2 * margin):
        place = span - abs(abs(place + margin) % (2 * span) - span) - margin
    return hardtanh(place, 0, extent - 1)


def _taps(place: Tensor, extent: int, mode: str, index_dtype: DType, *padding: Any) -> list[_Tap]:
    def tap(whole: Tensor, weight: Any) -> _Tap:
        index = converted(whole.detach(), index_dtype).clip(0, extent - 1)
        return _Tap(index, (whole >= 0) & (whole <= extent - 1), weight)

    if padding[0] != "reflection":  # Clamping changes no result, and avoids inf - inf.
        place = place.clip(-3, extent + 2)
    if mode == "bicubic":
        below = floor(place.detach())
        weights = enumerate(cubic_weights(place - below), -1)
        return [tap(_brought_inside(below + k, extent, *padding), w) for k, w in weights]
    place = _brought_inside(place, extent, *padding)
    if mode == "nearest":
        return [tap(round(place.detach()), where(place != place, place.detach(), 1))]
    below = floor(place.detach())
    return [tap(below, 1 - (place - below)), tap(below + 1, place - below)]


def _sample(
    x: Tensor,
    places: Sequence[Tensor],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """`x`'s last axes read at points. Each coordinate has `x`'s other axes, then the points."""
    extents = x.shape[-len(places) :]
    flat = reshaped(widened(x), (*x.shape[: -len(places)], math.prod(extents)))
    index_dtype = dtypes.index_dtype(flat.shape[-1])
    by_axis = [
        _taps(place, extent, mode, index_dtype, padding_mode, align_corners)
        for place, extent in zip(places, extents, strict=True)
    ]
    terms: list[Tensor] = []
    for (index, inside, weight), *others in itertools.product(*by_axis):
        for tap, extent in zip(others, extents[1:], strict=True):
            index, inside = index * extent + tap.position, inside & tap.inside
            weight = weight * tap.weight
        terms.append(where(inside, take_along_axis(flat, index), 0) * weight)
    return sum(terms[1:], terms[0])


@composite()
def grid_sample_(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    for each in (x, grid):
        check_kind("grid_sample", each.dtype, FLOAT)
    rank = x.ndim - 2
    fits = rank > 0 and grid.ndim == x.ndim and 0 not in x.shape[2:]
    if not fits or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ShapeError(
            "grid_sample: needs shapes (batch, channels, *sizes) and (batch, *points, len(sizes)), "
            f"got {x.shape} and {grid.shape}"
        )
    points = reshaped(widened(grid), (x.shape[0], 1, math.prod(grid.shape[1:-1]), rank))
    places = [
        (points[..., -1 - axis] + 1) * ((extent - align_corners) / 2) - (not align_corners) / 2
        for axis, extent in enumerate(x.shape[2:])
    ]
    sampled = _sample(x, places, mode, padding_mode, align_corners)
    return converted(reshaped(sampled, x.shape[:2] + grid.shape[1:-1]), x.dtype)


def grid_sample(
    x: Tensor,
    /,
    grid: Tensor,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool | None = False,
) -> Tensor:
    """`(batch, channels, height, width)` read at a grid of shape `(batch, rows, columns, 2)`.

    A point is `(x, y)`, each from -1 to 1 across the image: to the centres of the outer pixels
    with `align_corners`, and otherwise to their edges. Volumes take `(x, y, z)` likewise.
    """
    return apply(
        grid_sample_,
        check_tensor("grid_sample", x),
        check_tensor("grid_sample", grid),
        mode=as_choice("grid_sample", "mode", mode, "bilinear", "nearest", "bicubic"),
        padding_mode=as_choice(
            "grid_sample", "padding_mode", padding_mode, "zeros", "border", "reflection"
        ),
        align_corners=bool(align_corners),
    )


def affine_grid(theta: Tensor, /, size: ShapeLike, align_corners: bool | None = False) -> Tensor:
    """The grid with which `grid_sample` applies affine maps, `(batch, 2, 3)` or `(batch, 3, 4)`.

    `size` is the shape that `grid_sample` is to give.
    """
    check_kind("affine_grid", check_tensor("affine_grid", theta).dtype, FLOAT)
    shape = as_integers("affine_grid", "size", size)
    rank = len(shape) - 2
    if rank < 1 or theta.shape != (shape[0], rank, rank + 1) or min(shape[2:]) < 1:
        raise ShapeError(f"affine_grid: matrices {theta.shape} don't map a result of shape {shape}")
    return apply(_affine_grid, theta, shape=shape, align_corners=bool(align_corners))


@derived_gradient
@composite()
def _affine_grid(theta: Tensor, *, shape: Shape, align_corners: bool) -> Tensor:
    rank = len(shape) - 2
    maps = reshaped(widened(theta), (shape[0], *(1,) * rank, rank, rank + 1))
    grid = maps[..., rank]
    for column, extent in enumerate(shape[:1:-1]):
        centred = (
            converted(positions(extent, theta.device, column + 1), maps.dtype) * 2 + 1 - extent
        )
        grid = grid + maps[..., column] * (centred / max(extent - align_corners, 1))
    return converted(grid, theta.dtype)


def _tap_places(offsets: Tensor, window: SlidingWindow, axis: int) -> Tensor:
    """One coordinate of each tap. `offsets` is `(..., *window.size, 2, *counts)`."""
    taps = positions(window.size[axis], offsets.device, 3 - axis) * window.dilation[axis]
    starts = positions(offsets.shape[axis - 2], offsets.device, 1 - axis) * window.stride[axis]
    return offsets[..., axis, :, :] + converted(starts + taps - window.padding[axis], offsets.dtype)


@composite()
def _deformed_patches(
    x: Tensor, offset: Tensor, *masks: Tensor, window: tuple[Shape, ...], fields: int
) -> Tensor:
    """`(batch, fields, channels / fields, taps * positions)`, with each field's own offsets."""
    (batch, channels, *extents), counts, size = x.shape, offset.shape[2:], window[0]
    offsets = reshaped(widened(offset), (batch, fields, *size, 2, *counts))
    points = (batch, fields, 1, math.prod(size + counts))
    places = [
        reshaped(_tap_places(offsets, SlidingWindow(*window), axis), points) for axis in (0, 1)
    ]
    sampled = _sample(reshaped(x, (batch, fields, channels // fields, *extents)), places)
    for mask in masks:
        sampled = sampled * reshaped(mask, points)
    return converted(sampled, x.dtype)


def deform_conv2d(
    x: Tensor,
    /,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: ShapeLike = 1,
    padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d`, with each tap of each window read at an offset, and scaled by `mask`.

    `offset` is `(batch, fields * taps * 2, rows, columns)` and holds `(dy, dx)` pairs; `mask` is
    `(batch, fields * taps, rows, columns)`. Each field serves an equal share of the channels.
    """
    op = "deform_conv2d"
    for each in (x, offset):
        check_kind(op, check_tensor(op, each).dtype, FLOAT)
    window = weight_window(op, 2, weight, stride, padding, dilation)
    groups = max(math.prod(x.shape[1:2]) // max(weight.shape[1], 1), 1)
    batch, outputs, *counts = result_shape(op, x.shape, weight.shape, window, groups)
    taps = math.prod(window.size)
    fields = max(math.prod(offset.shape[1:2]) // (2 * taps), 1)
    masks = [] if mask is None else [check_tensor(op, mask)]
    wanted = [(batch, fields * taps * each, *counts) for each in (2, 1)][: 1 + len(masks)]
    if (given := [each.shape for each in (offset, *masks)]) != wanted or x.shape[1] % fields:
        raise ShapeError(
            f"{op}: for input {x.shape} and weight {weight.shape}, the offset and mask have shapes "
            f"like {wanted}, with fields that divide the channels; got {given}"
        )
    columns = apply(_deformed_patches, x, offset, *masks, window=tuple(window), fields=fields)
    depth = weight.shape[1] * taps
    matrices = reshaped(weight, (groups, outputs // groups, depth))
    product = matrices @ reshaped(columns, (batch, groups, depth, math.prod(counts)))
    return with_bias(op, reshaped(product, (batch, outputs, *counts)), bias, 2)
