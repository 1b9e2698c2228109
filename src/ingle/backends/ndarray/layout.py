"""The primitives that create, rearrange, select and update elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ingle.backends.ndarray.elementwise import Builder
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.shapes import as_slices, out_of_range, wrap_index
from ingle.device.eager import Function
from ingle.functions.shape.indexing import checked_index
from ingle.ir.op import Call

_COMBINERS: dict[str, np.ufunc] = {"add": np.add, "prod": np.multiply, "max": np.maximum}


def _full(call: Call) -> Function:
    shape, dtype, _ = call.output
    return lambda value: np.full(shape, value, dtype.numpy)


def _iota(call: Call) -> Function:
    return lambda: np.arange(call.output.size, dtype=call.output.dtype.numpy)


def _slice(call: Call) -> Function:
    return operator.itemgetter((*as_slices(**call.attrs), ...))


def _unfold(call: Call) -> Function:
    axis, size, step = (call.attrs[name] for name in ("axis", "size", "step"))
    every = (*[slice(None)] * axis, slice(None, None, step))
    return lambda x: sliding_window_view(x, size, axis)[every]


def write_slice(call: Call) -> Function:
    """`set_slice` that writes into its first operand."""
    region = as_slices(call.attrs["starts"], call.inputs[1].shape, call.attrs["steps"])

    def write(x: Array, values: Array) -> Array:
        x[region] = values
        return x

    return write


def checked_indices(indices: Array, size: int) -> Array:
    if indices.size:
        wrap_index(int(indices.min()), size)
        wrap_index(int(indices.max()), size)
    return indices.astype(np.intp, copy=False)


def _checked_index(call: Call) -> Function:
    size = call.attrs["size"]

    def check(indices: Array) -> Array:
        if indices.size and (least := int(indices.min())) < 0:
            raise out_of_range(least, size)
        checked_indices(indices, size)
        return indices.copy()

    return check


def _key(x: Array, indices: Array, axis: int) -> tuple[Any, ...]:
    """The NumPy key that names the same elements as `indices` along `axis`."""
    key: list[Array] = list(np.indices(x.shape, sparse=True))
    key[axis] = checked_indices(indices, x.shape[axis])
    return tuple(key)


def _gather(call: Call) -> Function:
    axis, (shape, dtype, _) = call.attrs["axis"], call.output
    if call.output.size == 0:
        return lambda x, indices: np.empty(shape, dtype.numpy)
    return lambda x, indices: x[_key(x, indices, axis)]


def write_scatter(call: Call) -> Function:
    """`scatter` that writes into its first operand."""
    axis, mode, dtype = call.attrs["axis"], call.attrs["mode"], call.output.dtype
    combine: Any = operator.setitem if mode == "set" else _COMBINERS[mode].at

    def write(x: Array, indices: Array, values: Array) -> Array:
        if values.size:
            # NumPy may walk reversed or transposed operands in another order; the last must win.
            key = _key(x, np.ascontiguousarray(indices), axis)
            combine(x, key, np.ascontiguousarray(values))
        return x

    def accumulate_wide(x: Array, indices: Array, values: Array) -> Array:
        wide = dtypes.accumulator(dtype).numpy
        return write(x.astype(wide), indices, values.astype(wide)).astype(dtype.numpy)

    return accumulate_wide if dtype.is_half and mode != "set" else write


def on_a_copy(write: Function) -> Function:
    return lambda x, *operands: write(x.copy(), *operands)


BUILDERS: dict[str, Builder] = {
    "full": _full,
    "iota": _iota,
    "reshape": lambda call: operator.methodcaller("reshape", call.output.shape),
    "permute": lambda call: operator.methodcaller("transpose", call.attrs["axes"]),
    "broadcast_to": lambda call: lambda x: np.broadcast_to(x, call.output.shape),
    "slice": _slice,
    "unfold": _unfold,
    "set_slice": lambda call: on_a_copy(write_slice(call)),
    "gather": _gather,
    # A composite, but its decomposition names another index in its error.
    checked_index.name: _checked_index,
    "scatter": lambda call: on_a_copy(write_scatter(call)),
}
