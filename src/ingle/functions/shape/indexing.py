"""Reading and writing elements at computed positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from ingle.core import dtypes
from ingle.core.dtypes import DType, DTypeLike, Number, as_dtype
from ingle.core.errors import ArgumentError, AutodiffError, ShapeError
from ingle.core.shapes import (
    as_integer,
    broadcast,
    check_broadcasts_to,
    with_size,
    wrap_axis,
)
from ingle.device.device import Device
from ingle.functions.arguments import as_choice
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import expand_dims, moveaxis, placed, reshape, unstack
from ingle.functions.shape.scatter_reductions import scatter_reduce
from ingle.ir import ops
from ingle.ir.checks import INEXACT, INTEGER, check_kind, shared_dtype
from ingle.ir.op import Call
from ingle.tensor.batching import Batch, batching, linear, summing, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, create, filled
from ingle.tensor.host import (
    check_tensor,
)
from ingle.tensor.indexing import broadcasted, converted, flat_index, reshaped, slices_at
from ingle.tensor.rules import PartialGradient, gradient, joint_gradient
from ingle.tensor.tensor import Tensor

ScatterMode: TypeAlias = Literal["set", "add", "prod", "mean", "max", "min"]

_FEW_WINDOW_POSITIONS = 16


def positions(size: int, device: Device, trailing_axes: int = 0) -> Tensor:
    """0 to `size` - 1, shaped to broadcast along the axis that has `trailing_axes` after it."""
    counted = create(ops.iota, device, size=size, dtype=dtypes.index_dtype(size))
    return reshaped(counted, (size,) + (1,) * trailing_axes)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along an axis, which only a vector may leave out."""
    if axis is None and check_tensor("take", x).ndim != 1:
        raise ArgumentError(f"take: needs an axis for a tensor of shape {x.shape}")
    axis = wrap_axis("take", axis or 0, check_tensor("take", x).ndim)
    return slices_at(x, check_tensor("take", indices), axis)


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each position of `indices`, the element that it names along `axis`."""
    axis = wrap_axis("take_along_axis", axis, check_tensor("take_along_axis", x).ndim)
    return apply(ops.gather, x, indices, axis=axis)


def _identity(mode: str, dtype: DType) -> Number:
    if mode in ("max", "min"):
        low, high = (-math.inf, math.inf) if dtype.is_inexact else dtypes.integer_range(dtype)
        return low if mode == "max" else high
    return int(mode == "prod")


def scatter(
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    /,
    *,
    axis: int = -1,
    mode: ScatterMode = "set",
    include_self: bool = True,
) -> Tensor:
    """`x` with `values` set where `take_along_axis` would read, or combined with what is there.

    With "set", the last of repeated indices wins. With "max" and "min", NaN wins, and ties share
    the gradient. Without `include_self`, an element that gets any values is made of those alone.
    """
    axis = wrap_axis("scatter", axis, check_tensor("scatter", x).ndim)
    name = as_choice("scatter", "the mode", mode, *get_args(ScatterMode))
    if check_tensor("scatter", indices).ndim != x.ndim:
        raise ShapeError(f"scatter: indices of shape {indices.shape} need {x.ndim} axes")
    shape = broadcast("scatter", (with_size(x.shape, axis, 1), indices.shape))
    values = broadcasted(check_tensor("scatter", values), shape)
    if name != "set" and (name == "mean" or not include_self):
        ones = filled(indices.shape, 1, dtypes.index_dtype(indices.shape[axis] + 2), x.device)
        counts = scatter_sum(ones, indices, axis, x.shape[axis])
        if not include_self:
            blank = filled((), _identity(name, x.dtype), x.dtype, x.device)
            x = apply(ops.where, counts > 0, blank, x)
        if name == "mean":
            return _scatter_mean(x, indices, values, axis, counts + bool(include_self))
    op = ops.scatter if name in ("set", "add") else scatter_reduce
    return apply(op, x, indices, values, axis=axis, mode=name)


def _scatter_mean(x: Tensor, indices: Tensor, values: Tensor, axis: int, counts: Tensor) -> Tensor:
    check_kind("scatter", shared_dtype("scatter", x._type.spec, values._type.spec), INEXACT)
    sums = apply(ops.scatter, widened(x), indices, widened(values), axis=axis, mode="add")
    return converted(sums / apply(ops.maximum, counts, 1), x.dtype)


def scatter_sum(values: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    """`values` added into zeros with `size` elements along `axis`."""
    zeros = filled(with_size(values.shape, axis, size), 0, values.dtype, values.device)
    return apply(ops.scatter, zeros, indices, values, axis=axis, mode="add")


def _gather_gradient(g: Tensor, indices: Tensor, axis: int, call: Call) -> Tensor | PartialGradient:
    shape = call.inputs[0].shape
    if with_size(g.shape, axis, shape[axis]) != shape or g.dtype.is_half:
        return scatter_sum(g, indices, axis, shape[axis])
    return PartialGradient(
        lambda: scatter_sum(g, indices, axis, shape[axis]),
        lambda total: (ops.scatter, (indices, g), {"axis": axis, "mode": "add"}),
    )


gradient(ops.gather, _gather_gradient)


def _scatter_gradients(
    g: Tensor, indices: Tensor, axis: int, mode: str
) -> tuple[Tensor, None, Tensor]:
    taken = apply(ops.gather, g, indices, axis=axis)
    if mode == "add":
        return g, None, taken
    if mode != "set":
        raise AutodiffError(f"scatter: the primitive has no gradient in mode {mode!r}")
    # Of repeated indices, only the last left its value.
    order = positions(indices.shape[axis], g.device, g.ndim - axis - 1)
    order = broadcasted(order, indices.shape)
    nobody = filled(with_size(indices.shape, axis, g.shape[axis]), -1, order.dtype, g.device)
    last = apply(ops.scatter, nobody, indices, order, axis=axis, mode="max")
    won = apply(ops.gather, last, indices, axis=axis) == order
    return apply(ops.where, last < 0, g, 0), None, apply(ops.where, won, taken, 0)


joint_gradient(ops.scatter, _scatter_gradients)


def unfold(x: Tensor, /, size: int, step: int = 1, *, axis: int = -1) -> Tensor:
    """Sliding windows of `size` along `axis`, which then counts them. A new last axis walks one."""
    axis = wrap_axis("unfold", axis, check_tensor("unfold", x).ndim)
    size, step = as_integer("unfold", "size", size), as_integer("unfold", "step", step)
    return apply(ops.unfold, x, axis=axis, size=size, step=min(step, x.shape[axis]))


def _fold(g: Tensor, call: Call, axis: int, size: int, step: int) -> Tensor:
    """Each window added back where it was taken from."""
    shape, count = call.inputs[0].shape, g.shape[axis]
    if size <= _FEW_WINDOW_POSITIONS:  # A few shifted sums fuse, and need no scatter.
        origin = (0,) * len(shape)
        steps = with_size((1,) * len(shape), axis, step if count > 1 else 1)
        parts = [placed(g[..., k], shape, with_size(origin, axis, k), steps) for k in range(size)]
        return sum(parts[1:], parts[0])
    windows = reshaped(moveaxis(g, -1, axis + 1), with_size(shape, axis, count * size))
    sources = positions(count, g.device, 1) * step + positions(size, g.device)
    sources = reshaped(sources, with_size((1,) * len(shape), axis, count * size))
    return scatter_sum(windows, sources, axis, shape[axis])


gradient(ops.unfold, _fold)


def one_hot(
    indices: Tensor, classes: int, /, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Tensor:
    """A new axis of `classes` zeros, with a one at each index. The default dtype is float.

    As in indexing, a negative index counts from the end, and one out of range is an error.
    """
    check_kind("one_hot", check_tensor("one_hot", indices).dtype, INTEGER, "indices")
    if as_integer("one_hot", "classes", classes) < 1:
        raise ArgumentError(f"one_hot: needs at least one class, got {classes}")
    axis, device = wrap_axis("one_hot", axis, indices.ndim + 1), indices.device
    checked = expand_dims(take(positions(classes, device), indices), axis)
    hot = checked == positions(classes, device, indices.ndim - axis)
    return converted(hot, device.settings.float_dtype if dtype is None else as_dtype(dtype))


def embedding(indices: Tensor, weight: Tensor, /) -> Tensor:
    """The row of `weight` for each index."""
    if check_tensor("embedding", weight).ndim != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, not shape {weight.shape}")
    check_kind("embedding", check_tensor("embedding", indices).dtype, INTEGER, "indices")
    return take(weight, indices, axis=0)


def _coordinates(op: str, x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    check_kind(op, check_tensor(op, indices).dtype, INTEGER, "indices")
    if not indices.ndim or not 1 <= indices.shape[-1] <= check_tensor(op, x).ndim:
        raise ShapeError(
            f"{op}: the last axis of indices {indices.shape} must hold from 1 to {x.ndim} "
            f"coordinates of shape {x.shape}"
        )
    return unstack(indices, axis=-1)


def gather_nd(x: Tensor, indices: Tensor, /) -> Tensor:
    """The slices of `x` at points, whose leading coordinates are the last axis of `indices`."""
    coordinates = _coordinates("gather_nd", x, indices)
    return x[coordinates]


def scatter_nd(
    x: Tensor, indices: Tensor, values: Tensor, /, *, mode: ScatterMode = "set"
) -> Tensor:
    """`x` with `values` where `gather_nd` would read, in one of the modes of `scatter`."""
    coordinates = _coordinates("scatter_nd", x, indices)
    extents, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    flat, width = flat_index(x, coordinates, extents), math.prod(rest)
    selected = (*flat.shape, *rest)
    check_broadcasts_to("scatter_nd", check_tensor("scatter_nd", values).shape, selected)
    rows = reshape(broadcasted(values, selected), (flat.size, width))
    table = reshape(x, (math.prod(extents), width))
    return reshape(scatter(table, reshape(flat, (flat.size, 1)), rows, axis=0, mode=mode), x.shape)


def signed(indices: Tensor) -> Tensor:
    """Integers as int32 or int64, so that they compare with any size and with negative numbers."""
    return converted(indices, dtypes.sized("signed", max(indices.dtype.itemsize, 4)))


@composite(elementwise=True)
def checked_index(indices: Tensor, *, size: int) -> Tensor:
    """Signed `indices` as they are, or an `IndexingError` if one isn't from 0 up to `size`.

    Backends have their own kernel for this, whose error reports the index as given. In this
    decomposition, `gather` would wrap a negative index, so it is first moved out of range.
    """
    pushed = apply(ops.where, (indices < 0) & (indices >= -size), indices - size, indices)
    return converted(take(positions(size, indices.device), pushed), indices.dtype)


def _batched_gather(batch: Batch) -> Sequence[Tensor]:
    return batch.apply(batch.leading(0), batch.leading(1), **batch.shifted_axes())


def _batched_scatter(batch: Batch) -> Sequence[Tensor]:
    return batch.apply(batch.whole(0), batch.leading(1), batch.whole(2), **batch.shifted_axes())


def _summed_scatter(batch: Batch) -> Tensor | None:
    """Every example adds to the same tensor, as in the gradient of an embedding."""
    axis = batch.call.attrs["axis"]
    if batch.mapped[0] or batch.call.attrs["mode"] != "add":
        return None

    def in_a_row(position: int) -> Tensor:
        shape = batch.call.inputs[position].shape
        together = with_size(shape, axis, batch.size * shape[axis])
        return reshaped(moveaxis(batch.whole(position), 0, axis), together)

    return batch.apply(batch.operands[0] * batch.size, in_a_row(1), in_a_row(2))[0]


batching(_batched_gather, ops.gather)
batching(_batched_scatter, ops.scatter, scatter_reduce)
batching(with_leading_axis, ops.unfold)
summing(_summed_scatter, ops.scatter)
linear(ops.gather, ops.unfold)
