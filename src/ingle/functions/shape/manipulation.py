"""Functions that rearrange elements. All give views, but for `flatten` and those that join."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ingle.core.cache import cached
from ingle.core.errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from ingle.core.shapes import (
    MAX_RANK,
    Axes,
    Shape,
    ShapeLike,
    as_integer,
    as_integers,
    broadcast,
    check_shape,
    inverse_permutation,
    with_size,
    wrap_axes,
    wrap_axis,
)
from ingle.ir import ops
from ingle.ir.op import Call, Op, common_dtype
from ingle.tensor.batching import Batch, batching, linear, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.index_keys import Part
from ingle.tensor.recording import resolve
from ingle.tensor.rules import PartialGradient, gradient, joint_gradient
from ingle.tensor.tensor import Tensor
from ingle.tensor.views import link, shares_base
from ingle.tensor.windows import BROADCAST, PERMUTE, RESHAPE, SELECT, Step

_FEW_PARTS = 8
_REVERSALS = [Step(PERMUTE, tuple(range(ndim))[::-1]) for ndim in range(MAX_RANK + 1)]
_new_tuple = tuple.__new__


def reshape(x: Tensor, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order, in another shape. One size may be -1.

    It is a view wherever NumPy's would be. `copy=True` never gives one, and `copy=False` must.
    """
    sizes = (shape,) if type(shape) is int else as_integers("reshape", "shape", shape)
    if -1 in sizes:
        sizes = _completed(sizes, check_tensor("reshape", x)._type.shape)
    result = apply(ops.reshape, x, shape=sizes)
    if copy:
        return result.copy()
    link(result, x, _new_tuple(Step, (RESHAPE, sizes)))
    if copy is False and not shares_base(result, resolve(x)):
        raise ArgumentError(f"reshape: this view needs a copy to take {sizes}, but copy=False")
    return result


@cached
def _completed(sizes: Shape, shape: Shape) -> Shape:
    known, total = -math.prod(sizes), math.prod(shape)
    if sizes.count(-1) > 1 or known <= 0 or total % known:
        raise ShapeError(f"reshape: no size for the -1 makes {sizes} hold shape {shape}")
    return with_size(sizes, sizes.index(-1), total // known)


gradient(ops.reshape, lambda g, call: apply(ops.reshape, g, shape=call.inputs[0].shape))


def flatten(x: Tensor, /, start: int = 0, end: int = -1) -> Tensor:
    """The axes from `start` to `end`, both included, merged into one. It is no view."""
    shape = check_tensor("flatten", x).shape or (1,)
    first, last = (wrap_axis("flatten", axis, len(shape)) for axis in (start, end))
    if first > last:
        raise AxisError(f"flatten: start {start} comes after end {end}")
    merged = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return apply(ops.reshape, x, shape=merged)


def expand_dims(x: Tensor, /, axis: ShapeLike = 0) -> Tensor:
    """New axes of size 1, at these positions of the result."""
    rank = check_tensor("expand_dims", x).ndim + len(as_integers("expand_dims", "axis", axis))
    new, sizes = wrap_axes("expand_dims", axis, rank), iter(x.shape)
    return reshape(x, [1 if position in new else next(sizes) for position in range(rank)])


def squeeze(x: Tensor, /, axis: Axes = None) -> Tensor:
    """Without the given axes, which have size 1; by default, without all such axes."""
    axes = wrap_axes("squeeze", axis, check_tensor("squeeze", x).ndim)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} doesn't have size 1")
    return reshape(x, [size for i, size in enumerate(x.shape) if size != 1 or i not in axes])


def permute_dims(x: Tensor, /, axes: ShapeLike) -> Tensor:
    """The axes in another order: the result's axis `i` is `axes[i]`."""
    ndim = check_tensor("permute_dims", x).ndim
    order = _order(as_integers("permute_dims", "axes", axes), ndim)
    return link(apply(ops.permute, x, axes=order), x, _new_tuple(Step, (PERMUTE, order)))


def transposed(x: Tensor) -> Tensor:
    step = _REVERSALS[len(x._type.shape)]
    return link(apply(ops.permute, x, axes=step.argument), x, step)


@cached
def _order(axes: Shape, ndim: int) -> Shape:
    return wrap_axes("permute_dims", axes, ndim)


gradient(ops.permute, lambda g, axes: apply(ops.permute, g, axes=inverse_permutation(axes)))


def swapaxes(x: Tensor, axis1: int, axis2: int, /) -> Tensor:
    """Two axes exchanged."""
    if not type(axis1) is type(axis2) is int:
        axis1, axis2 = as_integer("swapaxes", "axis", axis1), as_integer("swapaxes", "axis", axis2)
    step = _swapped((axis1, axis2), len(check_tensor("swapaxes", x)._type.shape))
    return link(apply(ops.permute, x, axes=step.argument), x, step)


@cached
def _swapped(axes: Shape, ndim: int) -> Step:
    order = list(range(ndim))
    first, second = (wrap_axis("swapaxes", axis, ndim) for axis in axes)
    order[first], order[second] = second, first
    return Step(PERMUTE, tuple(order))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """The last two axes exchanged."""
    if check_tensor("matrix_transpose", x).ndim < 2:
        raise ShapeError(f"matrix_transpose: needs matrices, got shape {x.shape}")
    return swapaxes(x, -1, -2)


def moveaxis(x: Tensor, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """Some axes at new positions, and the others in their order."""
    sources = wrap_axes("moveaxis", source, check_tensor("moveaxis", x).ndim)
    destinations = wrap_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise AxisError(f"moveaxis: {source} and {destination} differ in length")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, [moved[i] if i in moved else next(others) for i in range(x.ndim)])


def broadcast_to(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new axes and axes of size 1, as a view that can't be written."""
    sizes = as_integers("broadcast_to", "shape", shape)
    return link(apply(ops.broadcast_to, x, shape=sizes), x, _new_tuple(Step, (BROADCAST, sizes)))


gradient(ops.broadcast_to, lambda g: g)
gradient(ops.full, lambda g: g)


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that tensors of these shapes would broadcast to."""
    name = "broadcast_shapes"
    return broadcast(name, [check_shape(name, as_integers(name, "shape", each)) for each in shapes])


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to their common shape."""
    shape = broadcast("broadcast_arrays", [check_tensor("broadcast", x).shape for x in arrays])
    return tuple(x[...] if x.shape == shape else broadcast_to(x, shape) for x in arrays)


def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """The elements in reverse order along some axes; by default, all."""
    axes = wrap_axes("flip", axis, check_tensor("flip", x).ndim)
    return x[*(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)), ...]


def along(axis: int, part: int | slice) -> tuple[int | slice, ...]:
    """The key that applies `part` to one axis."""
    return (*[slice(None)] * axis, part)


def placed(values: Tensor, shape: Shape, starts: Shape, steps: Shape) -> Tensor:
    """Zeros of `shape`, with `values` in a slice."""
    zeros = filled(shape, 0, values.dtype, values.device)
    return apply(ops.set_slice, zeros, values, starts=starts, steps=steps)


def _erase_slice(g: Tensor, call: Call, starts: Shape, steps: Shape) -> Tensor:
    zeros = filled(call.inputs[1].shape, 0, g.dtype, g.device)
    return apply(ops.set_slice, g, zeros, starts=starts, steps=steps)


def _slice_gradient(g: Tensor, call: Call, starts: Shape, steps: Shape) -> PartialGradient:
    def add_to(total: Tensor) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
        part = apply(ops.slice_, total, starts=starts, sizes=g.shape, steps=steps)
        return ops.set_slice, (part + g,), {"starts": starts, "steps": steps}

    shape = call.inputs[0].shape
    return PartialGradient(lambda: placed(g, shape, starts, steps), add_to, (g, starts, steps))


gradient(ops.slice_, _slice_gradient)
gradient(
    ops.set_slice,
    _erase_slice,
    lambda g, call, starts, steps: apply(
        ops.slice_, g, starts=starts, sizes=call.inputs[1].shape, steps=steps
    ),
)


def _tensors(op: str, arrays: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(arrays, list | tuple):
        raise ArgumentTypeError(f"{op}: needs a list or tuple of tensors, not {type(arrays)}")
    if not arrays:
        raise ArgumentError(f"{op}: needs at least one tensor")
    for x in arrays:
        check_tensor(op, x)
    return arrays


@composite(promotion=common_dtype)
def _concat(*parts: Tensor, axis: int) -> Tensor:
    first = parts[0]
    rest = with_size(first.shape, wrap_axis("concat", axis, first.ndim), 0)
    for part in parts:
        if part.ndim != first.ndim or with_size(part.shape, axis, 0) != rest:
            raise ShapeError(
                f"concat: shapes {first.shape} and {part.shape} must match except on axis {axis}"
            )
    total = sum(part.shape[axis] for part in parts)
    result = filled(with_size(rest, axis, total), 0, first.dtype, first.device)
    start = 0
    for part in parts:
        result[along(axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return result


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have; with `axis=None`, flattened first."""
    parts = _tensors("concat", arrays)
    if axis is None:
        return apply(_concat, *map(flatten, parts), axis=0)
    return apply(_concat, *parts, axis=wrap_axis("concat", axis, parts[0].ndim))


def _cut(x: Tensor, bounds: Sequence[int], axis: int) -> list[Tensor]:
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


joint_gradient(
    _concat,
    lambda g, call, axis: _cut(
        g, [0, *itertools.accumulate(spec.shape[axis] for spec in call.inputs)], axis
    ),
)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    parts = _tensors("stack", arrays)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(f"stack: shapes {parts[0].shape} and {part.shape} must be equal")
    axis = wrap_axis("stack", axis, parts[0].ndim + 1)
    return concat([expand_dims(part, axis) for part in parts], axis=axis)


@composite()
def _unstack(x: Tensor, *, axis: int) -> tuple[Tensor, ...]:
    return tuple(x[along(axis, i)] for i in range(x.shape[wrap_axis("unstack", axis, x.ndim)]))


gradient(_unstack, lambda g, axis: stack(g, axis=axis))


def _is_one_op(x: Tensor, parts: int) -> bool:
    """Whether to split with one op, and not a slice for each part.

    One op is cheaper for a few parts, and with gradients, where each slice would have one the size
    of `x`. A quantized tensor is sliced, so that its parts stay quantized.
    """
    return parts >= 2 and not x.is_quantized and (parts <= _FEW_PARTS or x.requires_grad)


def _selecting(axis: int, part: Part) -> Step:
    return _new_tuple(Step, (SELECT, (*[(None, None, None)] * axis, part)))


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The tensors that `stack` would join into `x`."""
    axis = wrap_axis("unstack", axis, check_tensor("unstack", x).ndim)
    if _is_one_op(x, x.shape[axis]):
        parts = apply_many(_unstack, x, axis=axis)
        if x.ndim == 1:
            return parts
        return tuple([link(part, x, _selecting(axis, i)) for i, part in enumerate(parts)])
    return tuple(x[along(axis, index)] for index in range(x.shape[axis]))


@composite()
def _split(x: Tensor, *, sections: int, axis: int) -> tuple[Tensor, ...]:
    return tuple(_equal_parts(x, sections, wrap_axis("split", axis, x.ndim)))


gradient(_split, lambda g, axis: concat(g, axis=axis))


def _equal_parts(x: Tensor, sections: int, axis: int) -> list[Tensor]:
    size = x.shape[axis]
    if sections < 1 or size % sections:
        raise ShapeError(f"split: axis {axis} of shape {x.shape} has no {sections} equal parts")
    return _cut(x, [size // sections * part for part in range(sections + 1)], axis)


def split(x: Tensor, sections: int | Sequence[int], /, *, axis: int = 0) -> list[Tensor]:
    """`x` cut into `sections` equal parts, or at each of a sequence of positions."""
    axis = wrap_axis("split", axis, check_tensor("split", x).ndim)
    if isinstance(sections, Sequence) or getattr(sections, "ndim", 0) == 1:
        return _cut(x, [0, *as_integers("split", "positions", sections), x.shape[axis]], axis)
    sections = as_integer("split", "sections", sections)
    if _is_one_op(x, sections):
        parts = apply_many(_split, x, sections=sections, axis=axis)
        size = parts[0].shape[axis]
        return [
            link(part, x, _selecting(axis, (i * size, i * size + size, None)))
            for i, part in enumerate(parts)
        ]
    return _equal_parts(x, sections, axis)


def _batched_broadcast(batch: Batch) -> Sequence[Tensor]:
    shape = batch.call.output.shape
    return batch.apply(batch.aligned(0, len(shape)), shape=(batch.size, *shape))


def _batched_slicing(batch: Batch) -> Sequence[Tensor]:
    whole_axis = {"starts": 0, "sizes": batch.size, "steps": 1}
    attrs = {name: (whole_axis[name], *value) for name, value in batch.call.attr_items}
    return batch.apply(*map(batch.whole, range(len(batch.operands))), **attrs)


batching(lambda b: b.apply(b.operands[0], shape=(b.size, *b.call.output.shape)), ops.reshape)
batching(lambda b: b.apply(b.operands[0], axes=(0, *b.shifted_axes()["axes"])), ops.permute)
batching(_batched_broadcast, ops.broadcast_to)
batching(_batched_slicing, ops.slice_, ops.set_slice)
batching(with_leading_axis, _concat, _unstack, _split)
linear(ops.reshape, ops.permute, ops.broadcast_to, ops.slice_, ops.set_slice)
linear(_concat, _unstack, _split)
