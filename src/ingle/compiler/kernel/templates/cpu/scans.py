"""A scan along contiguous rows, with a row in each lane, so that each is joined strictly in order.

Buffers: the rows and the result. Parameters: their count and their length.
"""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder
from ingle.compiler.kernel.elementwise import COMBINERS, start_of
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of, parameters, transposed
from ingle.core.dtypes import DType, int64


def scan_rows(signature: tuple[str, DType], target: Target) -> Kernel:
    combine, dtype = signature
    builder, lanes = Builder(f"scan_{combine}", target), lanes_of(dtype, target)
    source, result = builder.buffer(dtype), builder.buffer(dtype, writable=True)
    (rows, length), first = parameters(builder, 2), builder.place("group", int64) * lanes
    # Spare lanes repeat the last row, and store the same values again.
    starts = [(first + lane).at_most(rows - 1) * length for lane in range(lanes)]
    total = builder.variable(start_of(builder, combine, dtype), lanes)
    with builder.loop(0, length, lanes) as at:
        for (mask,) in edge_masks(length - at, lanes):
            columns = []
            for column in transposed([builder.load(source, x + at, mask, lanes) for x in starts]):
                total.set(COMBINERS[combine](total.get(), column))
                columns.append(total.get())
            for start, value in zip(starts, transposed(columns), strict=True):
                builder.store(result, start + at, value, mask)
                for buffer in source, result:
                    builder.prefetch(buffer, start + at + length * lanes)
    return builder.kernel
