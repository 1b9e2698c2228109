"""NumPy functions that are faster than ndarray's kernel, or than the op's decomposition."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.backends.ndarray.elementwise import UFUNCS
from ingle.backends.ndarray.layout import checked_indices, on_a_copy, write_scatter, write_slice
from ingle.core.dtypes import Array
from ingle.device.eager import EagerBackend, Function, eager_kernel
from ingle.functions.elementwise import floating
from ingle.functions.reduce import searching, sorting
from ingle.functions.shape import manipulation
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor import masks

_WIDE_SLICE = 64
_LONG_ROW = 1024


def _is_native(call: Call) -> bool:
    """NumPy is slow for float16, and has few functions for bfloat16."""
    return not call.inputs[0].dtype.is_half


def _takes_whole_slices(call: Call) -> bool:
    """Whether the indices vary along the op's own axis only."""
    indices = call.inputs[1]
    return indices.size == indices.shape[call.attrs["axis"]] and call.output.size > 0


@eager_kernel("flex", ops.gather, when=_takes_whole_slices)
def _gather(backend: EagerBackend, call: Call) -> Function:
    axis = call.attrs["axis"]
    return lambda x, indices: x.take(checked_indices(indices.ravel(), x.shape[axis]), axis)


def _add_slices(call: Call) -> Function | None:
    """An embedding's gradient: `np.add.at` is slow for whole rows."""
    axis, (_, indices, values) = call.attrs["axis"], call.inputs
    is_wide = values.size >= _WIDE_SLICE * indices.size and _takes_whole_slices(call)
    if call.attrs["mode"] != "add" or values.dtype.is_half or not is_wide:
        return None

    def add(x: Array, indices: Array, values: Array) -> Array:
        targets = np.moveaxis(x, axis, 0)
        positions = checked_indices(indices.ravel(), len(targets)).tolist()
        for position, part in zip(positions, np.moveaxis(values, axis, 0), strict=True):
            targets[position] += part
        return x

    return add


@eager_kernel("flex", ops.scatter)
def _scatter(backend: EagerBackend, call: Call) -> Function | None:
    add = _add_slices(call)
    return add and on_a_copy(add)


@eager_kernel("flex", manipulation._concat)
def _concat(backend: EagerBackend, call: Call) -> Function:
    axis = call.attrs["axis"]
    return lambda *parts: np.concatenate(parts, axis)


@eager_kernel("flex", sorting._argmax, sorting._argmin, when=_is_native)
def _position(backend: EagerBackend, call: Call) -> Function:
    find, axis, dtype = getattr(np, call.op.name), call.attrs["axis"], call.output.dtype.numpy
    return lambda x: find(x, axis).astype(dtype)


@eager_kernel("flex", floating._signbit, floating._copysign, floating._hypot, floating._logaddexp)
def _same_name(backend: EagerBackend, call: Call) -> Function | None:
    return getattr(np, call.op.name) if _is_native(call) else None


@eager_kernel("flex", masks.true_positions_)
def true_positions_(backend: EagerBackend, call: Call) -> Function:
    dtype = call.output.dtype.numpy
    return lambda mask: np.flatnonzero(mask).astype(dtype)


@eager_kernel("flex", searching._searchsorted, when=_is_native)
def _searchsorted(backend: EagerBackend, call: Call) -> Function | None:
    side: Any = "right" if call.attrs["right"] else "left"
    given, dtype = call.inputs[0].dtype, call.output.dtype.numpy
    if given is not call.inputs[1].dtype or call.inputs[0].ndim > 1:
        return None
    return lambda x, values: np.searchsorted(x, np.asarray(values, given.numpy), side).astype(dtype)


@eager_kernel("flex", sorting._top_positions, when=_is_native)
def _top_positions(backend: EagerBackend, call: Call) -> Function | None:
    """Sorts only the elements that reach the k-th best, which a partition finds."""
    k, axis, largest, dtype = (call.attrs[name] for name in ("k", "axis", "largest", "dtype"))
    size = call.inputs[0].shape[axis]
    if size < _LONG_ROW or not call.output.size:
        return None

    def in_row(row: Array) -> Array:
        if not largest:
            found = np.flatnonzero(~(row > np.partition(row, k - 1)[k - 1]))
            return found[row[found].argsort(stable=True)[:k]]
        found = np.flatnonzero(~(row < np.partition(row, -k)[-k]))[::-1]
        return found[row[found].argsort(stable=True)[::-1][:k]]

    return lambda x: np.apply_along_axis(in_row, axis, x).astype(dtype.numpy)


def in_place(call: Call) -> Function | None:
    """A function that writes the result over the first operand."""
    if call.op is ops.set_slice:
        return write_slice(call)
    if call.op is ops.scatter:
        return _add_slices(call) or write_scatter(call)
    fits = call.inputs[:1] == (call.output,) and not call.output.dtype.is_half
    if call.op in (ops.add, ops.subtract, ops.multiply, ops.divide) and fits:
        ufunc = UFUNCS[call.op.name]
        return lambda x, y: ufunc(x, y, x)
    return None
