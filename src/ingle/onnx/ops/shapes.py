"""Shapes, and ops that move elements without computing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import broadcast, check_shape, wrap_axis
from ingle.functions.arguments import as_choice
from ingle.functions.shape.manipulation import along
from ingle.onnx.context import Context, Value
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


def single(value: Any) -> Any:
    """The number in an input that is read. Exporters often give it an axis of size 1."""
    while isinstance(value, list):
        (value,) = value
    return value


def listed(value: Any) -> list[Any]:
    """The numbers in an input that is read. Exporters may give a single one no axis."""
    return value if isinstance(value, list) else [value]


@op("Shape", "either", types="x")
def shape_of(on: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@op("Size", "either", types="x")
def size_of(on: Context, x: Value) -> Value:
    return np.array(x.size, np.int64)


@op("Reshape", "either", reads="shape")
def reshape(on: Context, x: Value, shape: list[int], *, allowzero: int = 0) -> Value:
    sizes = [size if size or allowzero else x.shape[i] for i, size in enumerate(listed(shape))]
    return x.reshape(tuple(sizes))


@op("Flatten", "either")
def flatten(on: Context, x: Value, *, axis: int) -> Value:
    axis = axis if axis == x.ndim else wrap_axis("Flatten", axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", "either", reads="axes")
def squeeze(on: Context, x: Value, axes: list[int] | None = None) -> Value:
    return on.xp.squeeze(x, axis=None if axes in (None, []) else tuple(listed(axes)))


@op("Unsqueeze", "either", reads="axes")
def unsqueeze(on: Context, x: Value, axes: list[int]) -> Value:
    return on.xp.expand_dims(x, axis=tuple(listed(axes)))


@op("Transpose", "either")
def transpose(on: Context, x: Value, *, perm: list[int] | None = None) -> Value:
    return on.xp.permute_dims(x, tuple(perm or reversed(range(x.ndim))))


@op("Concat", "either")
def concat(on: Context, *xs: Value, axis: int) -> Value:
    # An empty tensor may have any shape here, as in PyTorch.
    parts = [x for x in xs if x.size] or xs
    return on.xp.concat(parts, axis=axis)


def pieces(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ShapeError(f"Split: sizes {list(sizes)} don't make up axis {axis} of {x.shape}")
    ends = itertools.accumulate(sizes)
    return [x[along(axis, slice(end - size, end))] for size, end in zip(sizes, ends, strict=True)]


@op("Split", "either", reads="split")
def split(
    on: Context,
    x: Value,
    split: list[int] | None = None,
    *,
    axis: int,
    outputs: int,
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    axis = wrap_axis("Split", axis, x.ndim)
    if not split:
        extent, most = x.shape[axis], -(-x.shape[axis] // outputs)
        split = [max(min(most, extent - i * most), 0) for i in range(outputs)]
    return tuple(pieces(x, split, axis))


@op("Slice", "either", reads="starts ends axes steps")
def slice_(
    on: Context,
    x: Value,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Value:
    key, count = [slice(None)] * x.ndim, len(listed(starts))
    axes = list(range(count)) if axes is None else listed(axes)
    steps = [1] * count if steps is None else listed(steps)
    for start, end, given, step in zip(listed(starts), listed(ends), axes, steps, strict=True):
        axis = wrap_axis("Slice", given, x.ndim)
        # Unlike Python's, a backward slice that starts before the first element includes it.
        extent = max(x.shape[axis], 1)
        key[axis] = slice(max(start, -extent), end, max(min(step, extent), -extent))
    return x[tuple(key)]


@op("Expand", "grows", reads="shape")
def expand(on: Context, x: Value, shape: list[int]) -> Value:
    sizes = check_shape("Expand", tuple(listed(shape)))
    return on.xp.broadcast_to(x, broadcast("Expand", (x.shape, sizes)))


@op("Tile", "grows", reads="repeats")
def tile(on: Context, x: Value, repeats: list[int]) -> Value:
    return on.xp.tile(x, tuple(listed(repeats)))


@op("Pad", reads="pads axes", numbers="value", fixed="value")
def pad(
    on: Context,
    x: Tensor,
    pads: list[int],
    value: Value = None,
    axes: list[int] | None = None,
    *,
    mode: Any,
) -> Tensor:
    chosen = range(x.ndim) if axes is None else [wrap_axis("Pad", a, x.ndim) for a in listed(axes)]
    if len(pads) != 2 * len(chosen):
        raise ArgumentError(f"Pad: {len(chosen)} axes need twice as many widths, not {pads}")
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :], strict=False):
        widths[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(max(-before, 0), min(after, 0) or None)
    if mode != "constant":
        return ingle.pad(x[tuple(kept)], widths, mode)
    if not isinstance(value, Tensor) or not value.size:
        number = 0 if value is None or isinstance(value, Tensor) else value
        return ingle.pad(x, widths, constant_values=x.dtype.numpy.type(number).item())[tuple(kept)]
    inside = ingle.pad(ingle.ones_like(x, dtype=ingle.bool), widths, constant_values=False)
    return ingle.where(inside, ingle.pad(x, widths), value.reshape(()))[tuple(kept)]


@op("Trilu", reads="k")
def triangle(on: Context, x: Tensor, k: int | None = None, *, upper: int) -> Tensor:
    return (ingle.triu if upper else ingle.tril)(x, k=0 if k is None else single(k))


@op("DepthToSpace")
def depth_to_space(on: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, *sizes = x.shape
    if as_choice("DepthToSpace", "the mode", mode, "dcr", "crd") == "dcr":
        blocks = x.reshape((batch, blocksize**2, channels // blocksize**2, *sizes))
        x = blocks.swapaxes(1, 2).reshape(x.shape)
    return ingle.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(on: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    y = ingle.pixel_unshuffle(x, blocksize)
    if as_choice("SpaceToDepth", "the mode", mode, "dcr", "crd") == "crd":
        return y
    return y.reshape((*x.shape[:2], blocksize**2, *y.shape[2:])).swapaxes(1, 2).reshape(y.shape)
