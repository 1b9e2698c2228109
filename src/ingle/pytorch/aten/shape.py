"""Ops that rearrange elements: views, joins, splits and padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import ingle
from ingle.core.shapes import inverse_permutation, wrap_axis
from ingle.functions.shape.indexing import positions
from ingle.pytorch.aten.table import Results, Sizes, aten, cast, define, number_for, pulled_back
from ingle.tensor.indexing import broadcasted, permuted, reshaped
from ingle.tensor.tensor import Tensor

define("view _unsafe_view", ingle.reshape)
define("_reshape_alias", lambda x, shape, _strides: ingle.reshape(x, shape))
define("permute", ingle.permute_dims)
define("t", lambda x: x.T)
define("transpose.int", lambda x, a, b: ingle.swapaxes(x, a, b) if x.ndim else x)
define("unsqueeze", ingle.expand_dims)
define("flip", lambda x, axes: ingle.flip(x, axis=axes) if x.ndim else x)
define("tril", lambda x, diagonal: ingle.tril(x, k=diagonal))
define("triu", lambda x, diagonal: ingle.triu(x, k=diagonal))
define("unbind.int", lambda x, axis: ingle.unstack(x, axis=axis))
define("stack", lambda tensors, axis: ingle.stack(tensors, axis=axis), (0,))
define("repeat", ingle.tile)
define("pixel_shuffle", ingle.pixel_shuffle)
define("pixel_unshuffle", ingle.pixel_unshuffle)


def key_at(x: Tensor, axis: int, part: Any) -> tuple[Any, ...]:
    """The key that applies `part` to one axis."""
    return (slice(None),) * wrap_axis("indexing", axis, x.ndim) + (part,)


def with_items(x: Tensor, key: Any, values: Tensor) -> Tensor:
    result = x.copy()
    result[key] = cast(values, x.dtype)
    return result


@aten("slice.Tensor")
def _slice(x: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    size = x.shape[axis]
    bounds = slice(start, stop, step).indices(size)
    return x if bounds == (0, size, 1) else x[key_at(x, axis, slice(*bounds))]


@aten("slice_scatter")
def _slice_scatter(x: Tensor, values: Tensor, axis: int, *bounds: int | None) -> Tensor:
    return with_items(x, key_at(x, axis, slice(*slice(*bounds).indices(x.shape[axis]))), values)


define("select.int", lambda x, axis, index: x[key_at(x, axis, index)])
define("select_scatter", lambda x, values, axis, at: with_items(x, key_at(x, axis, at), values))


@aten("squeeze.dims")
def _squeeze(x: Tensor, axes: Sizes) -> Tensor:
    chosen = {axis % max(x.ndim, 1) for axis in axes}
    return reshaped(x, tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in chosen))


define("squeeze.dim", lambda x, axis: _squeeze(x, (axis,)))
define("squeeze", lambda x: _squeeze(x, range(x.ndim)))


@aten("expand")
def _expand(x: Tensor, sizes: Sizes, _implicit: bool) -> Tensor:
    shape = (x.shape[axis] if n == -1 else n for axis, n in enumerate(sizes, -len(sizes)))
    return broadcasted(x, tuple(shape))


@aten("prims.broadcast_in_dim")
def _broadcast_in_dim(x: Tensor, shape: Sizes, axes: Sizes) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    aligned = reshaped(x, tuple(sizes.get(axis, 1) for axis in range(len(shape))))
    return broadcasted(aligned, tuple(shape))


@aten("cat", (0,))
def _concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """An empty vector may be joined to a tensor of any shape."""
    kept = [x for x in tensors if x.shape != (0,)] or tensors[:1]
    return kept[0] if len(kept) == 1 else ingle.concat(kept, axis=axis)


@aten("split_with_sizes")
def _split(x: Tensor, sizes: Sizes, axis: int) -> Results:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(_slice(x, axis, start, stop, 1) for start, stop in edges)


@aten("roll")
def _roll(x: Tensor, shifts: Sizes, axes: Sizes) -> Tensor:
    return ingle.roll(x, tuple(shifts), axis=tuple(axes)) if axes else ingle.roll(x, shifts[0])


@aten("diagonal")
def _diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return ingle.linalg.diagonal(ingle.moveaxis(x, (first, second), (-2, -1)), offset=offset)


@aten("diagonal_scatter")
def _diagonal_scatter(x: Tensor, values: Tensor, offset: int, first: int, second: int) -> Tensor:
    along = positions(values.shape[-1], x.device.inner())
    key = ..., along + max(-offset, 0), along + max(offset, 0)
    written = with_items(ingle.moveaxis(x, (first, second), (-2, -1)), key, values)
    return ingle.moveaxis(written, (-2, -1), (first, second))


@aten("unfold")
def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return reshaped(x, (1,))[:size]
    if not size:
        starts = _slice(ingle.concat([x, x], axis=axis), axis, 0, x.shape[axis] + 1, step)
        return starts[..., None][..., :0]
    return ingle.unfold(x, size, step, axis=axis)


def _addresses(like: Tensor, shape: Sizes, strides: Sizes, offset: int) -> Tensor:
    device = like.device.inner()
    addresses = ingle.full((), offset, device=device)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses = addresses + positions(size, device, len(shape) - axis - 1) * stride
    return addresses


@aten("as_strided")
def _as_strided(x: Tensor, shape: Sizes, strides: Sizes, offset: int, order: Sizes) -> Tensor:
    """`x` owns the memory, in which its axes lie in `order`. The translator works both out."""
    return ingle.take(permuted(x, order).reshape(-1), _addresses(x, shape, strides, offset))


@aten("as_strided_scatter")
def _as_strided_scatter(
    x: Tensor, values: Tensor, shape: Sizes, strides: Sizes, offset: int, order: Sizes
) -> Tensor:
    stored = permuted(x, order)
    written = with_items(stored.reshape(-1), _addresses(x, shape, strides, offset), values)
    return permuted(reshaped(written, stored.shape), inverse_permutation(tuple(order)))


@aten("resize")
def _resize(x: Tensor, shape: Sizes) -> Tensor:
    return padded(x.reshape(-1), (0, math.prod(shape) - x.size), "constant", 0).reshape(shape)


def padded(x: Tensor, widths: Sizes, mode: Any, value: Any = 0) -> Tensor:
    """PyTorch lists two widths for each axis, from the last axis backwards."""
    pairs = [*zip(widths[::2], widths[1::2], strict=True)]
    pairs += [(0, 0)] * (x.ndim - len(pairs))
    if not any(widths):
        return x
    return ingle.pad(x, pairs[::-1], mode, constant_values=number_for(x.dtype, value))


define("constant_pad_nd", lambda x, widths, value: padded(x, widths, "constant", value))


def _padding(name: str, mode: str) -> None:
    def backward(g: Tensor, x: Tensor, widths: Sizes) -> Any:
        return pulled_back(lambda x: padded(x, widths, mode), g, [x], [True])[0]

    define(name, lambda x, widths: padded(x, widths, mode))
    define(f"{name}_backward", backward)


for _rank in (1, 2, 3):
    _padding(f"reflection_pad{_rank}d", "reflect")
    _padding(f"replication_pad{_rank}d", "edge")
