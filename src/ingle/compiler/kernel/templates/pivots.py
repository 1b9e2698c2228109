"""From LAPACK's row exchanges to the order of the rows."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import DType, int32, int64


def row_order_kernel(index: DType, target: Target) -> Kernel:
    """Each thread follows one row back through the exchanges, which count rows from 1.

    Buffers: the exchanges and the order. Parameters: all rows, then a matrix's rows and steps.
    """
    builder = Builder("row_order", target)
    exchanges, order = builder.buffer(int64), builder.buffer(int32, True)
    size, rows, steps = (builder.parameter(index) for _ in range(3))
    thread = builder.global_thread(THREADS, index)
    with builder.when(thread < size):
        matrix, last = divide(thread, rows)
        row = builder.variable(last)
        with builder.loop(0, steps, unroll=8) as undone:
            step, own = steps - 1 - undone, row.get()
            other = builder.load(exchanges, matrix * steps + step).to(index) - 1
            row.set(own.eq(step).select(other, own.eq(other).select(step, own)))
        builder.store(order, thread, row.get().to(int32))
    return builder.kernel
