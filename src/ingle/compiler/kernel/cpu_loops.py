"""A program's loops on a CPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.evaluator import Evaluator, Span
from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import Grid, Loops, ceil_div, divide, rows_and_columns
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.kernel.strided import SHORT_AXIS
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.transcendental import is_own
from ingle.core.dtypes import accumulator

_SHORT_TAIL = 4
_NARROW = 256


class CpuLoops(Loops):
    """A group takes a band of neighbouring short rows, or a chunk of a long one.

    Along a row it takes whole vectors, then the tail as one masked vector or as single elements.
    """

    _ELEMENTS = 4096

    @staticmethod
    def geometry(program: LoopProgram, sizes: Sequence[int], target: Target) -> Grid:
        work = math.prod(sizes) * len(program.expressions)
        sizes = (1, *sizes[1:]) if program.unrolls_first else sizes
        rows, columns = rows_and_columns(program, sizes)
        last = (1, *sizes)[program.kept - (not program.along_reduced)]
        band = max(CpuLoops._ELEMENTS * rows // math.prod(sizes), 1)
        bands = ceil_div(last, band)
        if program.along_reduced:
            return Geometry(rows // last * bands, work=work), (band, bands)
        unit = 1 if program.lanes == 1 else 64
        chunk = max(CpuLoops._ELEMENTS // math.prod(sizes[program.kept :]) // unit, 1) * unit
        chunks = ceil_div(columns, chunk)
        groups = rows // last * bands * chunks
        return Geometry(groups, work=work), (band, bands, chunk, chunks)

    def kept(self) -> Iterator[Evaluator]:
        band, bands = self._parameter(), self._parameter()
        if self.program.along_reduced:
            yield from self._band(self.group, self.program.kept - 1, band, bands)
            return
        chunk, chunks = self._parameter(), self._parameter()
        rest, part = divide(self.group, chunks)
        start = part * chunk
        stop = (start + chunk).at_most(self.columns)
        for row in self._band(rest, self.program.kept - 2, band, bands):
            for stretch in self._stretches(row, start, stop):
                for point in self._between(*stretch):
                    yield from point.unrolled(0) if self.program.unrolls_first else (point,)

    def _stretches(
        self, row: Evaluator, start: Register, stop: Register
    ) -> Iterator[tuple[Evaluator, Register, Register]]:
        """The parts of a row between overlays' edges. In each, every test has one answer."""
        if not self.program.splits_rows:
            yield row, start, stop
            return
        tests, position = self.program.edge_tests(), self.builder.variable(start)
        with self.builder.loop(0, start.like(2 * len(tests) + 1)):
            first = position.get()
            with self.builder.when(first < stop):
                probe, inner, length = row.at(span=Span(first)), row.at(), stop - first
                for test in tests:
                    index, size = map(probe.value, self.program.expressions[test].args)
                    inner.known[test] = inside = probe.value(test)
                    # Past the far edge, the distance is negative, and so huge as an unsigned.
                    to_edge = inside.select(size - index, -index).unsigned()
                    length = length.unsigned().at_most(to_edge).bitcast(length.dtype)
                position.set(first + length)
                yield inner, first, first + length

    def _nested(self, outer: Evaluator, axes: Sequence[int]) -> Iterator[Evaluator]:
        if len(axes) != 1 or self.program.along_reduced:
            return super()._nested(outer, axes)
        size = self.sizes[axes[0]].constant
        is_short = size and size <= SHORT_AXIS
        return outer.unrolled(axes[0]) if is_short else self._down_columns(outer, axes[0])

    def _down_columns(self, outer: Evaluator, axis: int) -> Iterator[Evaluator]:
        """The processor can't foresee so many streams, so this fetches for a later visit.

        That is further along the same rows, or if those are narrow, in the next ones.
        """
        size, is_narrow = self.sizes[axis], self.columns < _NARROW
        ahead = is_narrow.select(size, 0), is_narrow.select(size.like(0), outer.lanes)
        with self.builder.loop(0, size) as position:
            point = outer.at([(axis, position)])
            point.prefetch(axis, *ahead)
            yield point

    def _band(
        self, number: Register, axis: int, band: Register, bands: Register
    ) -> Iterator[Evaluator]:
        """Loop over band `number`. Its rows share the divisions that find their outer axes."""
        if axis < self.program.unrolls_first:
            yield self.outer
            return
        rest, part = divide(number, bands)
        outer, first = self._row(rest, axis), part * band
        with self.builder.loop(first, (first + band).at_most(self.sizes[axis])) as position:
            yield outer.at([(axis, position)])

    def _row_vectors(self, row: Evaluator) -> Iterator[Evaluator]:
        return self._between(row, self.columns.like(0), self.columns)

    def _between(self, row: Evaluator, start: Register, stop: Register) -> Iterator[Evaluator]:
        lanes = self.program.lanes
        whole = stop - ((stop - start) & (lanes - 1))
        with self.builder.loop(start, whole, lanes) as first:
            yield row.at(span=Span(first, lanes))
        if lanes == 1:
            return
        longest = _longest_unmasked_tail(self.program, self.builder.target)
        is_masked = stop - whole > longest
        if longest < lanes - 1:
            with self.builder.when(is_masked):
                inside = self.builder.ramp(stop.dtype, lanes) < stop - whole
                yield row.at(span=Span(whole, lanes, None, inside))
        if longest:
            end = is_masked.select(whole, stop) if longest < lanes - 1 else stop
            with self.builder.loop(whole, end) as first:
                yield row.at(span=Span(first))


def for_long_rows(program: LoopProgram, target: Target) -> LoopProgram:
    """Overlays cut the rows, and a map that has only narrow elements gets more lanes."""
    program = program._replace(splits_rows=bool(program.edge_tests()))
    masks_tail = target.mask_registers and _has_only_maskable_accesses(program, target)
    if program.reduced or not masks_tail:
        return program
    vectors = itertools.compress(program.expressions, _lane_patterns(program)[0])
    sizes = [accumulator(x.dtype).itemsize for x in vectors if x.op not in ("axis", "affine")]
    return program._replace(lanes=max(program.lanes, target.vector_bytes // max(sizes, default=4)))


def _longest_unmasked_tail(program: LoopProgram, target: Target) -> int:
    """Up to how many elements go one by one. Before AVX-512, a masked store costs a dozen."""
    if not (target.masks_runs and _has_only_maskable_accesses(program, target)):
        return program.lanes
    is_heavy = any(is_own(each.op, each.dtype, target) for each in program.expressions)
    if is_heavy or (program.lanes * 4 > target.vector_bytes and program.reduced):
        return 0
    is_cheap = target.mask_registers or (program.along_reduced and not _stores_vectors(program))
    return _SHORT_TAIL if is_cheap else program.lanes


def _lane_patterns(program: LoopProgram) -> tuple[list[bool], list[bool]]:
    """For each expression, whether it differs from lane to lane, and whether it goes up by one."""
    differs: list[bool] = []
    is_contiguous: list[bool] = []
    for op, _, args, attr in program.expressions:
        is_axis = op == "axis" and attr == program.vector_axis
        is_reduced = op == "reduce" and program.along_reduced
        differs.append(is_axis or (not is_reduced and any(differs[arg] for arg in args)))
        terms = zip(args, attr.factors, strict=True) if op == "affine" else ()
        steps = [factor is None and is_contiguous[arg] for arg, factor in terms if differs[arg]]
        is_contiguous.append(is_axis or steps == [True])
    return differs, is_contiguous


def _stores_vectors(program: LoopProgram) -> bool:
    differs, _ = _lane_patterns(program)
    return any(differs[store.position] for store in program.stores)


def _has_only_maskable_accesses(program: LoopProgram, target: Target) -> bool:
    """Whether every vector access is contiguous. Before AVX-512, elements need 4 bytes or more."""
    least = 1 if target.mask_registers else 4
    differs, is_contiguous = _lane_patterns(program)
    accesses = [(each.attr, each.args[:1]) for each in program.expressions if each.op == "load"]
    accesses += [(store.buffer, (store.position, store.value)) for store in program.stores]
    return all(
        is_contiguous[args[0]] and program.buffers[buffer].itemsize >= least
        for buffer, args in accesses
        if any(differs[arg] for arg in args)
    )
