"""NumPy functions that beat the reference's for some calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.backends.flex.buffers import SMALLEST_KEPT, Buffers
from ingle.backends.ndarray.elementwise import UFUNCS, Function, ufunc_for
from ingle.backends.ndarray.layout import checked_indices, on_a_copy, write_scatter, write_slice
from ingle.core.dtypes import Array
from ingle.ir.op import Call

_WIDE_SLICE = 64
_LONG_ROW = 1024
_UFUNC_BUFFER = 1024
"""NumPy copies strided rows that are shorter than this. Its own 8,192 overflow the L1 cache."""


def _takes_whole_slices(call: Call) -> bool:
    """Whether the indices vary along the op's own axis only."""
    indices = call.inputs[1]
    return indices.size == indices.shape[call.attrs["axis"]] and call.output.size > 0


def _gather(call: Call) -> Function | None:
    if not _takes_whole_slices(call):
        return None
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


def _scatter(call: Call) -> Function | None:
    add = _add_slices(call)
    return add and on_a_copy(add)


def _concat(call: Call) -> Function:
    axis = call.attrs["axis"]
    return lambda *parts: np.concatenate(parts, axis)


def _position(call: Call) -> Function | None:
    find, axis, dtype = getattr(np, call.op.name), call.attrs["axis"], call.output.dtype.numpy
    return None if call.inputs[0].dtype.is_half else lambda x: find(x, axis).astype(dtype)


def _same_name(call: Call) -> Function | None:
    return None if call.inputs[0].dtype.is_half else getattr(np, call.op.name)


def _true_positions(call: Call) -> Function:
    dtype = call.output.dtype.numpy
    return lambda mask: np.flatnonzero(mask).astype(dtype)


def _searchsorted(call: Call) -> Function | None:
    side: Any = "right" if call.attrs["right"] else "left"
    given, dtype = call.inputs[0].dtype, call.output.dtype.numpy
    if given.is_half or given is not call.inputs[1].dtype:
        return None
    return lambda x, values: np.searchsorted(x, np.asarray(values, given.numpy), side).astype(dtype)


def _top_positions(call: Call) -> Function | None:
    """Sorts only the elements that reach the k-th best, which a partition finds."""
    k, axis, largest, dtype = (call.attrs[name] for name in ("k", "axis", "largest", "dtype"))
    size = call.inputs[0].shape[axis]
    if size < _LONG_ROW or not call.output.size or call.inputs[0].dtype.is_half:
        return None

    def in_row(row: Array) -> Array:
        if not largest:
            found = np.flatnonzero(~(row > np.partition(row, k - 1)[k - 1]))
            return found[row[found].argsort(stable=True)[:k]]
        found = np.flatnonzero(~(row < np.partition(row, -k)[-k]))[::-1]
        return found[row[found].argsort(stable=True)[::-1][:k]]

    return lambda x: np.apply_along_axis(in_row, axis, x).astype(dtype.numpy)


_TUNED: dict[str, Callable[[Call], Function | None]] = {
    "gather": _gather,
    "scatter": _scatter,
    "concat": _concat,
    "argmax": _position,
    "argmin": _position,
    "true_positions": _true_positions,
    "searchsorted": _searchsorted,
    "top_positions": _top_positions,
    **dict.fromkeys(("signbit", "copysign", "hypot", "logaddexp"), _same_name),
}


def tuned(call: Call) -> Function | None:
    builder = _TUNED.get(call.op.name)
    return builder(call) if builder else None


def big_ufunc(call: Call, buffers: Buffers) -> Function | None:
    """An elementwise op that writes its result over the memory of an earlier, freed one."""
    if call.op.name not in UFUNCS or call.output.nbytes < SMALLEST_KEPT:
        return None
    if not isinstance(ufunc := ufunc_for(call), np.ufunc):
        return None
    tensors = [position for position, spec in enumerate(call.inputs) if spec.shape]

    def run(*operands: Any) -> Any:
        np.setbufsize(_UFUNC_BUFFER)  # A kernel has a context of its own, which ends with it.
        if all(abs(operands[i].strides[-1]) <= operands[i].itemsize for i in tensors):
            return ufunc(*operands, out=buffers.empty(call.output))
        return ufunc(*operands)  # NumPy lays the result out as the transposed operands are.

    return run


def in_place(call: Call) -> Function | None:
    """A function that writes the result over the first operand."""
    name = call.op.name
    if name == "set_slice":
        return write_slice(call)
    if name == "scatter":
        return _add_slices(call) or write_scatter(call)
    fits = call.inputs[:1] == (call.output,) and not call.output.dtype.is_half
    if name in ("add", "subtract", "multiply", "divide") and fits:
        ufunc = UFUNCS[name]
        return lambda x, y: ufunc(x, y, x)
    return None
