"""Sorts and selections by NumPy. Its SIMD ones aren't stable, so keys carry their positions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.symbolic import example
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.reduce.sorting import ranked_positions
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.cpu.routines import OnArrays
from ingle.tensor.masks import true_positions_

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


def _with_positions(keys: Array) -> Array:
    """Rows of keys of 32 bits, each above its position."""
    packed = np.empty((*keys.shape, 2), np.uint32)
    packed[..., 0], packed[..., 1] = np.arange(keys.shape[-1], dtype=np.uint32), keys
    return packed.view("<u8")[..., 0]


def _stable_order(rows: Array) -> Array:
    keys = _ordered_bits(rows)
    if keys.itemsize == 4:
        (packed := _with_positions(keys)).sort()
        return packed.view(np.uint32)[..., ::2]
    keys = keys - keys.min()
    length = keys.shape[-1]
    low_bits = (length - 1).bit_length()
    dropped = max(int(keys.max()).bit_length() + low_bits - 64, 0)  # To make room for positions.
    packed = keys >> dropped
    packed <<= low_bits
    packed |= np.arange(length, dtype=np.uint64)
    packed.sort()
    order: Array = (packed & (1 << low_bits) - 1).view(np.int64)
    if dropped and (packed[:, 1:] ^ packed[:, :-1]).min() >> low_bits == 0:
        # Keys that tied may differ. The rows are nearly sorted, so a merge sort is quick.
        nearly = np.take_along_axis(keys, order, -1)
        if (nearly[:, 1:] < nearly[:, :-1]).any():
            return np.take_along_axis(order, np.argsort(nearly, stable=True), -1)
    return order


def _by_blocks(function: Callable[[Array], Array], x: Array, result: Array) -> None:
    rows, found = (each.reshape(-1, each.shape[-1]) for each in (x, result))
    step = _BLOCK // x.shape[-1] + 1
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), step):
            found[start : start + step] = function(rows[start : start + step])


@implements("plan", "cpu", ops.argsort)
class NumpyArgsort(OnArrays):
    def compute(self, *arrays: Array) -> None:
        (x, result), length = arrays, arrays[0].shape[-1]
        # NumPy's stable sort is a radix sort for narrow keys.
        if x.itemsize < 4 or x.size < _FEWEST_KEYS or not _SHORTEST_ROW <= length <= 2**32:
            result[...] = np.argsort(x, stable=True)
            return
        _by_blocks(_stable_order, x, result)


@implements("plan", "cpu", true_positions_)
class NumpyNonzero(OnArrays):
    def compute(self, *arrays: Array) -> None:
        mask, result = arrays
        found = np.flatnonzero(mask)[: result.size]  # Another library may have changed the mask.
        result[: found.size], result[found.size :] = found, 0


def _has_narrow_keys(call: Call) -> bool:
    (x,) = call.inputs
    return x.dtype.itemsize == 4 and call.output.size > 0 and x.shape[-1] <= 2**32


@implements("plan", "cpu", ranked_positions, when=_has_narrow_keys)
class NumpySelection(OnArrays):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine, call)
        (self._start,) = example(call).attrs["starts"]

    def compute(self, *arrays: Array) -> None:
        start, count = self._start, arrays[1].shape[-1]

        def select(rows: Array) -> Array:
            (packed := _with_positions(_ordered_bits(rows))).partition(start)
            packed[:, start:].partition(count - 1)
            return np.sort(packed[:, start : start + count]).astype(np.uint32)

        _by_blocks(select, arrays[0], arrays[1])
