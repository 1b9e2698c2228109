"""A timing or more for each row of the op table, and for the random and recurrent functions."""

from benchmarks.ops.table import elementwise, linalg, neural, reductions, shape

TIMINGS = [
    *elementwise.TIMINGS,
    *linalg.TIMINGS,
    *neural.TIMINGS,
    *reductions.TIMINGS,
    *shape.TIMINGS,
]
