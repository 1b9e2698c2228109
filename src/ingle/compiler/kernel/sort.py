"""A stable merge sort. Each pass doubles the sorted runs, and every element finds its own place."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.core.dtypes import DType

GROUP = 256


def _before(a: Register, b: Register) -> Register:
    if a.dtype is dtypes.bool_:
        return ~a & b
    return (a < b) | (b.ne(b) & a.eq(a)) if a.dtype.kind == "float" else a < b


def merge_kernel(signature: tuple[DType, DType, DType], target: Target) -> Kernel:
    """One pass over contiguous rows, for the dtypes of keys, positions and indices.

    Buffers: keys and positions in, then out. Parameters: all elements, the row's length, the
    length of the sorted runs. While that is 1, the incoming positions aren't read.
    """
    key_dtype, position_dtype, index_dtype = signature
    builder = Builder("merge_runs", target)
    keys, positions, sorted_keys, sorted_positions = (
        builder.buffer(dtype, writable)
        for writable in (False, True)
        for dtype in (memory_dtype(key_dtype), position_dtype)
    )
    size, length, run = (builder.parameter(index_dtype) for _ in range(3))
    element = builder.global_thread(GROUP, index_dtype)
    with builder.when(element < size):
        column = element % length
        row, own_run = element - column, column & -run
        other_run = (own_run ^ run).at_most(length)
        raw = builder.load(keys, element)
        key = from_memory(raw, key_dtype)
        # A binary search counts the keys of the other run that sort before this one.
        ahead, reach = builder.variable(run.like(0)), builder.variable(run)
        with builder.loop(0, run.like(index_dtype.bits)), builder.when(reach.get() > 0):
            count = ahead.get() + reach.get()
            exists = (count <= run) & (count <= length - other_run)
            other = from_memory(builder.load(keys, row + other_run + count - 1, exists), key_dtype)
            # Of equal keys, those of the earlier run stay first.
            is_ahead = (other_run < own_run).select(~_before(key, other), _before(other, key))
            ahead.set((exists & is_ahead).select(count, ahead.get()))
            reach.set(reach.get() >> 1)
        place = row + (own_run & ~run) + (column - own_run) + ahead.get()
        origin = builder.load(positions, element, run > 1)
        builder.store(sorted_keys, place, raw)
        builder.store(sorted_positions, place, (run > 1).select(origin, column.to(position_dtype)))
    return builder.kernel
