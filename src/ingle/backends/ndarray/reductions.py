"""The primitives that combine elements along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.backends.ndarray.elementwise import Builder, in_float32
from ingle.core.dtypes import Array
from ingle.device.eager import Function
from ingle.ir.op import Call

_COMBINERS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_BLOCK = 256


def _blocked_sum(x: Array, axis: int) -> Any:
    """NumPy sums pairwise only along the axis that is contiguous, so do the others in blocks."""
    size = x.shape[axis]
    if size <= 2 * _BLOCK or x.strides[axis] == x.itemsize:
        return np.add.reduce(x, axis, keepdims=True)
    whole, rest = np.split(x, [size - size % _BLOCK], axis)
    blocks = whole.reshape(*x.shape[:axis], size // _BLOCK, _BLOCK, *x.shape[axis + 1 :])
    return _blocked_sum(blocks.sum(axis + 1), axis) + rest.sum(axis, keepdims=True)


def _reduce(call: Call) -> Function:
    axes, (shape, dtype, _) = call.attrs["axes"], call.output
    is_long = call.inputs[0].size > 2 * _BLOCK * call.output.size

    def long_sum(x: Array) -> Array:
        for axis in sorted(axes, key=lambda axis: -x.shape[axis]):
            x = _blocked_sum(x, axis)
        return x.reshape(shape)

    if call.op.name == "sum" and dtype.is_inexact and is_long:
        return in_float32(long_sum, call)
    reduce, keepdims = _COMBINERS[call.op.name].reduce, call.attrs["keepdims"]
    return in_float32(lambda x: reduce(x, axes, x.dtype, keepdims=keepdims), call)


def _scan(call: Call) -> Function:
    axis, combine, dtype = call.attrs["axis"], call.attrs["combine"], call.output.dtype
    accumulate = _COMBINERS[combine].accumulate
    if combine == "sum" and dtype.is_inexact:  # A running sum can't be pairwise, so it is wider.
        wide = np.complex128 if dtype.kind == "complex" else np.float64
        return lambda x: accumulate(x.astype(wide), axis).astype(dtype.numpy)
    return in_float32(lambda x: accumulate(x, axis, x.dtype), call)


def _argsort(call: Call) -> Function:
    axis, dtype = call.attrs["axis"], call.output.dtype.numpy
    return in_float32(lambda x: np.argsort(x, axis, stable=True).astype(dtype), call)


BUILDERS: dict[str, Builder] = dict.fromkeys(_COMBINERS, _reduce)
BUILDERS |= {
    "scan": _scan,
    "argsort": _argsort,
    "matmul": lambda call: in_float32(np.matmul, call),
}
