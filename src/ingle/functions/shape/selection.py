"""Reading and writing elements at computed positions."""

from __future__ import annotations

from typing import Literal

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer, broadcast, with_size, wrap_axis
from ingle.functions.creation import positions
from ingle.functions.options import as_choice
from ingle.functions.shape.manipulation import moveaxis, placed
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, reshaped, slices_at
from ingle.tensor.rules import gradient, joint_gradient
from ingle.tensor.tensor import Tensor

_FEW_WINDOW_POSITIONS = 16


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


def scatter(
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    /,
    *,
    axis: int = -1,
    mode: Literal["set", "add"] = "set",
) -> Tensor:
    """`x` with `values` set or added where `take_along_axis` would read.

    With "set", the last of repeated indices wins.
    """
    axis = wrap_axis("scatter", axis, check_tensor("scatter", x).ndim)
    name = as_choice("scatter", "the mode", mode, "set", "add")
    if check_tensor("scatter", indices).ndim != x.ndim:
        raise ShapeError(f"scatter: indices of shape {indices.shape} need {x.ndim} axes")
    shape = broadcast("scatter", (with_size(x.shape, axis, 1), indices.shape))
    values = broadcasted(check_tensor("scatter", values), shape)
    return apply(ops.scatter, x, indices, values, axis=axis, mode=name)


def scatter_sum(values: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    """`values` added into zeros with `size` elements along `axis`."""
    zeros = filled(with_size(values.shape, axis, size), 0, values.dtype, values.device)
    return apply(ops.scatter, zeros, indices, values, axis=axis, mode="add")


gradient(
    ops.gather,
    lambda g, indices, axis, call: scatter_sum(g, indices, axis, call.inputs[0].shape[axis]),
)


def _scatter_gradients(
    g: Tensor, indices: Tensor, axis: int, mode: str
) -> tuple[Tensor, None, Tensor]:
    taken = apply(ops.gather, g, indices, axis=axis)
    if mode == "add":
        return g, None, taken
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
        origin, steps = (
            (0,) * len(shape),
            with_size((1,) * len(shape), axis, step if count > 1 else 1),
        )
        parts = [placed(g[..., k], shape, with_size(origin, axis, k), steps) for k in range(size)]
        return sum(parts[1:], parts[0])
    windows = reshaped(moveaxis(g, -1, axis + 1), with_size(shape, axis, count * size))
    sources = positions(count, g.device, 1) * step + positions(size, g.device)
    sources = reshaped(sources, with_size((1,) * len(shape), axis, count * size))
    return scatter_sum(windows, sources, axis, shape[axis])


gradient(ops.unfold, _fold)
