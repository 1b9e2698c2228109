"""Splits long reductions and scans into stages: over chunks first, then over the chunks' results.

That gives the device enough parallel work, and keeps each sum short enough to be accurate.
On a CPU, a generic plan splits just as a concrete one would, so that training repeats exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.compiler.kernel.elementwise import identity
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.schedule.dag import Dag, DagNode, Pattern, pattern_of
from ingle.core.dtypes import accumulator
from ingle.core.shapes import reduced_shape
from ingle.core.symbolic import estimate, lifted, surely_divides, surely_less

MOST_TERMS = 4096
"""How many terms one accumulator may take."""

_OPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _for_tuning(size: int, target: Target) -> int:
    return estimate(size) if target.is_gpu else size


def _parts(pattern: Pattern, target: Target) -> int:
    """How many pieces to cut a reduction into; 1 if one pass will do."""
    terms = math.prod(size for size, reduced in pattern if reduced)
    if surely_less(terms, 65):
        return 1
    outputs = math.prod(size for size, reduced in pattern if not reduced)
    inner, along_rows = pattern[-1]
    if along_rows and surely_less(31, inner) and surely_less(terms, MOST_TERMS):
        return 1
    length, outputs, inner = (_for_tuning(size, target) for size in (terms, outputs, inner))
    if along_rows and inner >= 32:
        width = min(inner, target.threads) if target.is_gpu else 16
        idle = length > 65536 and outputs * target.threads < target.parallelism // 2
        if not idle and terms <= MOST_TERMS * width:
            return 1
        return ceil_div(length, 8192)
    if length <= 64 or (length <= 1024 and length * outputs <= 1 << (19 if target.is_gpu else 17)):
        return 1
    if not target.is_gpu:  # A few rows at a time are what the processor's prefetcher can follow.
        return ceil_div(length, 32)
    # A thread reduces up to 8 columns, and the device needs spare threads to hide latency.
    to_fill = min(12 * target.parallelism // outputs, length // 32)
    return max(to_fill, ceil_div(length, 1024), 1)


def _chunk(length: int, parts: int) -> int:
    """A chunk size near `length / parts`; if possible a divisor of `length`, to avoid padding."""
    ideal = max(ceil_div(estimate(length), parts), 2)
    nearby = range(ideal + -ideal % 8, min(2 * ideal, ideal + 512, estimate(length) - 1) + 1, 8)
    usual = ideal if ideal < 64 else ceil_div(ideal, 16) * 16
    return next((size for size in nearby if surely_divides(size, length)), usual)


def _in_chunks(dag: Dag, combine: str, x: DagNode, axis: int, chunk: int) -> DagNode:
    """`axis` split in two, the second of `chunk` elements."""
    count = ceil_div(x.shape[axis], chunk)
    padded = dag.pad(x, axis, 0, count * chunk, identity(combine, x.dtype))
    return dag.reshape(padded, (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]))


def reduce(dag: Dag, target: Target, combine: str, x: DagNode, axes: Sequence[int]) -> DagNode:
    """The reduction along `axes`, which keep size 1."""
    shape = reduced_shape(x.shape, axes, True)
    if x.size == 0:
        return dag.full(identity(combine, x.dtype), shape, x.dtype)
    pattern = pattern_of(x.shape, shape)
    reduced = [axis for axis, (_, is_reduced) in enumerate(pattern) if is_reduced]
    parts = _parts(pattern, target) if reduced else 1
    if parts == 1:
        return dag.reduce(combine, x, axes)
    runs = dag.reshape(dag.cast(x, accumulator(x.dtype)), tuple(size for size, _ in pattern))
    first, *others = reduced
    length = runs.shape[first]
    if others and _for_tuning(length, target) <= 2 * parts:
        partial = reduce(dag, target, combine, runs, others)
    else:
        chunk = _chunk(length, parts) if target.is_gpu else lifted(_chunk, length, parts)
        chunks = _in_chunks(dag, combine, runs, first, chunk)
        partial = dag.reduce(combine, chunks, [axis + 1 for axis in reduced])
    return dag.cast(dag.reshape(reduce(dag, target, combine, partial, [first]), shape), x.dtype)


def scan(dag: Dag, target: Target, combine: str, x: DagNode, axis: int) -> DagNode:
    """A long scan is one within each chunk, combined with the scan of the chunks' last elements."""
    length = x.shape[axis]
    if length == 1:
        return x
    is_busy = not target.is_gpu or estimate(x.size // length) >= target.parallelism // 4
    if length <= (1024 if is_busy else 64):
        pattern = pattern_of(x.shape, reduced_shape(x.shape, (axis,), True))
        return dag.node("scan", [x], x.shape, x.dtype, (combine, pattern))
    chunk = 256 if is_busy else 32
    chunks = _in_chunks(dag, combine, dag.cast(x, accumulator(x.dtype)), axis, chunk)
    count = chunks.shape[axis]
    within = scan(dag, target, combine, chunks, axis + 1)
    ends = dag.narrow(dag.narrow(within, axis + 1, chunk - 1, 1), axis, 0, count - 1)
    carried = dag.pad(
        scan(dag, target, combine, ends, axis), axis, 1, count, identity(combine, x.dtype)
    )
    whole = dag.elementwise(_OPS[combine], carried, within)
    whole = dag.reshape(whole, (*x.shape[:axis], count * chunk, *x.shape[axis + 1 :]))
    return dag.cast(dag.narrow(whole, axis, 0, length), x.dtype)
