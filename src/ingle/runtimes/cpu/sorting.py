"""`argsort` by NumPy. Its SIMD sort isn't stable, so each key carries its position."""

from __future__ import annotations

import numpy as np

from ingle.core.dtypes import Array
from ingle.device.implementations import implements
from ingle.ir import ops
from ingle.runtimes.cpu.routines import OnArrays

_FEWEST_KEYS = 512
_SHORTEST_ROW = 8
_BLOCK = 1 << 15
"""Short rows are taken about so many keys at a time, so that the passes stay in the cache."""


def _ordered_bits(x: Array) -> Array:
    """Unsigned integers that sort as `x` does. The two zeros tie, and NaN is the greatest."""
    unsigned, signed = (np.dtype(f"{kind}{x.itemsize}") for kind in "ui")
    top = unsigned.type(1 << (8 * x.itemsize - 1))
    if x.dtype.kind != "f":
        return x.view(unsigned) ^ top if x.dtype.kind == "i" else x
    bits = (x + 0).view(unsigned)
    bits ^= (bits.view(signed) >> (8 * x.itemsize - 1)).view(unsigned) | top
    bits[np.isnan(x)] = ~unsigned.type(0)
    return bits


def _order(keys: Array) -> Array:
    """Of rows of keys of 32 bits."""
    packed = np.empty((*keys.shape, 2), np.uint32)
    packed[..., 0], packed[..., 1] = np.arange(keys.shape[-1], dtype=np.uint32), keys
    packed.view("<u8")[..., 0].sort()
    return packed[..., 0]


def _stable_order(rows: Array) -> Array:
    keys = _ordered_bits(rows)
    if keys.itemsize == 4:
        return _order(keys)
    keys = keys - keys.min()
    order, high = _order(keys), keys >> 32
    if not high.any():
        return order
    return np.take_along_axis(order, _order(np.take_along_axis(high, order, -1)), -1)


@implements("plan", "cpu", ops.argsort)
class NumpyArgsort(OnArrays):
    def compute(self, *arrays: Array) -> None:
        (x, result), length = arrays, arrays[0].shape[-1]
        # NumPy's stable sort is a radix sort for narrow keys.
        if x.itemsize < 4 or x.size < _FEWEST_KEYS or not _SHORTEST_ROW <= length <= 2**32:
            result[...] = np.argsort(x, stable=True)
            return
        rows, orders, step = x.reshape(-1, length), result.reshape(-1, length), _BLOCK // length + 1
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                orders[start : start + step] = _stable_order(rows[start : start + step])
