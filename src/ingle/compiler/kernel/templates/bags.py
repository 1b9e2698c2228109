"""Sums of a table's rows. A thread adds up some columns of one bag, in order, in its registers.

Buffers: the table, the rows, the bags' bounds, any scales, and the sums.
Parameters: the table's height and width, and how many rows and bags there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks
from ingle.core.dtypes import DType, accumulator

THREADS = 128
_VECTORS = 4


class Bags(NamedTuple):
    dtype: DType
    rows_dtype: DType
    """The bounds' too."""
    index_dtype: DType
    is_scaled: bool
    lanes: int
    """On a GPU, they divide the width."""


def bag_sums_kernel(bags: Bags, target: Target) -> Kernel:
    builder, (dtype, rows_dtype, index, is_scaled, lanes) = Builder("bag_sums", target), bags
    wide, table = accumulator(dtype), builder.buffer(memory_dtype(dtype))
    rows, bounds = builder.buffer(rows_dtype), builder.buffer(rows_dtype)
    scales = [builder.buffer(wide)] if is_scaled else []
    sums = builder.buffer(wide, writable=True)
    height, width, size, count = (builder.parameter(index) for _ in range(4))

    def add_up(bag: Register, column: Register, masks: Sequence[Mask]) -> None:
        # After a failed index check, the bounds and the rows may hold anything.
        first, last = (builder.load(bounds, bag + i).to(index) for i in range(2))
        totals = [builder.variable(builder.constant(0, wide), lanes) for _ in masks]
        with builder.loop(first.at_least(0), last.at_most(size), unroll=4) as place:
            row = builder.load(rows, place).to(index)
            counts = (row >= 0) & (row < height)
            start = counts.select(row, 0) * width + column
            for vector, (total, mask) in enumerate(zip(totals, masks, strict=True)):
                term = from_memory(builder.load(table, start + vector * lanes, mask, lanes), dtype)
                for each in scales:
                    term = term * builder.load(each, place)
                total.set(total.get() + counts.select(term, 0))
        for vector, (total, mask) in enumerate(zip(totals, masks, strict=True)):
            builder.store(sums, bag * width + column + vector * lanes, total.get(), mask)

    if target.is_gpu:
        bag, column = divide(builder.global_thread(THREADS, index) * lanes, width)
        with builder.when(bag < count):
            add_up(bag, column, [None])
    else:
        with builder.loop(0, width, _VECTORS * lanes) as column:
            for masks in edge_masks(width - column, lanes, _VECTORS):
                add_up(builder.place("group", index), column, masks)
    return builder.kernel
