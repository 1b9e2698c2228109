"""The primitives that create, rearrange, select and update elements."""

from __future__ import annotations

from typing import Any

import torch

from ingle.backends.libtorch.storage import (
    Builder,
    Handle,
    as_stored_number,
    ordered,
    stored,
    widened,
)
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, out_of_range, with_size
from ingle.device.eager import EagerBackend, Function, eager_kernel
from ingle.functions.shape.indexing import checked_index
from ingle.ir import ops
from ingle.ir.op import Call


def filler(shape: Shape, dtype: DType, device: Any) -> Function:
    """A function from a Python number to a handle that is full of it."""
    number, result = as_stored_number(dtype), stored(dtype)
    return lambda value: torch.full(shape, number(value), dtype=result, device=device)


def _iota(call: Call, device: Any) -> Function:
    size, dtype = call.output.size, stored(call.output.dtype)
    counting = dtype if size <= torch.iinfo(dtype).max else torch.int64
    return lambda: torch.arange(size, dtype=counting, device=device).to(dtype)


def _region(starts: Shape, sizes: Shape, steps: Shape) -> tuple[tuple[slice, ...], list[int]]:
    """PyTorch has no negative steps: the same elements going forwards, and the axes to flip."""
    slices = []
    for start, size, step in zip(starts, sizes, steps, strict=True):
        first = min(start, start + (size - 1) * step) if size else 0
        slices.append(slice(first, first + size * abs(step), abs(step)))
    return tuple(slices), [axis for axis, step in enumerate(steps) if step < 0 and sizes[axis] > 1]


def _slice(call: Call, device: Any) -> Function:
    region, flipped = _region(**call.attrs)
    return (lambda x: x[region].flip(flipped)) if flipped else lambda x: x[region]


def _write_slice(call: Call) -> Function:
    region, flipped = _region(call.attrs["starts"], call.inputs[1].shape, call.attrs["steps"])

    def write(x: Handle, values: Handle) -> Handle:
        x[region].copy_(values.flip(flipped) if flipped else values)
        return x

    return write


def _checked(indices: Handle, dtype: DType, size: int) -> Handle:
    """Indices from 0, in int64. It waits to check them: a bad one would kill a GPU's context."""
    indices = widened(indices, dtype)
    low, high = torch.stack(torch.aminmax(indices)).tolist()
    if low < 0 and dtype is dtypes.uint64:
        raise out_of_range(low + 2**64, size)
    if low < -size or high >= size:
        raise out_of_range(low if low < -size else high, size)
    return indices if low >= 0 else torch.where(indices < 0, indices + size, indices)


@eager_kernel("libtorch", checked_index, when=lambda call: not call.inputs[0].scalar)
def _checked_index(backend: EagerBackend, call: Call) -> Function:
    size = call.attrs["size"]

    def check(indices: Handle) -> Handle:
        low, high = torch.stack(torch.aminmax(indices)).tolist()
        if low < 0 or high >= size:
            raise out_of_range(low if low < 0 else high, size)
        return indices.clone()

    return check if call.output.size else torch.clone


def _gather(call: Call, device: Any) -> Function:
    axis, (x_spec, index_spec), shape = call.attrs["axis"], call.inputs, call.output.shape
    size, dtype = x_spec.shape[axis], index_spec.dtype
    if call.output.size == 0:
        return lambda x, indices: x.new_empty(shape)
    if index_spec.size == index_spec.shape[axis]:
        return lambda x, indices: x.index_select(axis, _checked(indices, dtype, size).flatten())
    spread = with_size(shape, axis, size)
    return lambda x, indices: x.expand(spread).gather(
        axis, _checked(indices, dtype, size).expand(shape)
    )


def _last_of_each(indices: Handle, axis: int, size: int) -> Handle:
    """For each index, the last position along `axis` that repeats it."""
    count = indices.shape[axis]
    positions = torch.arange(count, device=indices.device)
    positions = positions.view(with_size((1,) * indices.ndim, axis, count)).expand(indices.shape)
    last = indices.new_zeros(with_size(tuple(indices.shape), axis, size))
    return last.scatter_reduce_(axis, indices, positions, "amax").gather(axis, indices)


def _write_scatter(call: Call) -> Function:
    axis, mode, dtype = call.attrs["axis"], call.attrs["mode"], call.output.dtype
    size, (_, index_spec, values_spec) = call.output.shape[axis], call.inputs
    shape = values_spec.shape

    def combine(x: Handle, indices: Handle, values: Handle) -> Handle:
        if mode == "add":
            return x.scatter_add_(axis, indices.expand(shape), values)
        if mode == "prod":
            return x.scatter_reduce_(axis, indices.expand(shape), values, "prod")
        if mode == "max":
            x, values = ordered(x, dtype), ordered(values, dtype)
            return ordered(x.scatter_reduce_(axis, indices.expand(shape), values, "amax"), dtype)
        if shape[axis] > 1:  # Repeats write the same value, so their order can't matter.
            values = values.gather(axis, _last_of_each(indices, axis, size).expand(shape))
        return x.scatter_(axis, indices.expand(shape), values)

    def write(x: Handle, indices: Handle, values: Handle) -> Handle:
        indices = _checked(indices, index_spec.dtype, size)
        if mode != "set" and (dtype.is_half or dtype is dtypes.bool_):
            return combine(x.float(), indices, values.float()).to(x.dtype)
        return combine(x, indices, values)

    return write if values_spec.size else lambda x, indices, values: x


WRITERS = {ops.set_slice: _write_slice, ops.scatter: _write_scatter}
"""These write over their first operand."""


def _on_a_copy(call: Call, device: Any) -> Function:
    write = WRITERS[call.op](call)
    return lambda x, *operands: write(x.clone(memory_format=torch.contiguous_format), *operands)


def _method(name: str, *attributes: str) -> Builder:
    def build(call: Call, device: Any) -> Function:
        method, arguments = getattr(torch.Tensor, name), [call.attrs[each] for each in attributes]
        return lambda x: method(x, *arguments)

    return build


def _reshape(call: Call, device: Any) -> Function:
    """Detached, since a view holds its base, which would keep a write from being in place."""
    shape = call.attrs["shape"]
    return lambda x: x.reshape(shape).detach()


BUILDERS: dict[str, Builder] = {
    "full": lambda call, device: filler(call.output.shape, call.output.dtype, device),
    "iota": _iota,
    "reshape": _reshape,
    "permute": _method("permute", "axes"),
    "broadcast_to": _method("expand", "shape"),
    "unfold": _method("unfold", "axis", "size", "step"),
    "slice": _slice,
    "gather": _gather,
    "set_slice": _on_a_copy,
    "scatter": _on_a_copy,
}
