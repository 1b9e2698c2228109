"""A program's loops on a CPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ingle.backends.cube.kernel.builder import Value
from ingle.backends.cube.kernel.evaluator import Evaluator, Span
from ingle.backends.cube.kernel.ir import Geometry
from ingle.backends.cube.kernel.loops import (
    Loops,
    ceil_div,
    divide,
    rows_and_columns,
)
from ingle.backends.cube.kernel.program import Program
from ingle.backends.cube.kernel.target import Target


class CpuLoops(Loops):
    """A group takes a band of short rows, or a stretch of a long one.

    Along a row it takes whole vectors first, then single elements.
    """

    _ELEMENTS = 4096

    @staticmethod
    def geometry(
        program: Program, sizes: Sequence[int], target: Target
    ) -> tuple[Geometry, tuple[int, ...]]:
        rows, columns = rows_and_columns(program, sizes)
        work = math.prod(sizes) * len(program.expressions)
        last = (1, *sizes)[program.kept - (not program.along_reduced)]
        band = max(CpuLoops._ELEMENTS * rows // math.prod(sizes), 1)
        bands = ceil_div(last, band)
        if program.along_reduced:
            return Geometry(rows // last * bands, work=work), (band, bands)
        stretch = max(CpuLoops._ELEMENTS // math.prod(sizes[program.kept :]) // 64, 1) * 64
        stretches = ceil_div(columns, stretch)
        return Geometry(rows // last * bands * stretches, work=work), (
            band,
            bands,
            stretch,
            stretches,
        )

    def kept(self) -> Iterator[Evaluator]:
        band, bands = self._parameter(), self._parameter()
        if self.program.along_reduced:
            yield from self._band(self.group, self.program.kept - 1, band, bands)
            return
        stretch, stretches = self._parameter(), self._parameter()
        rest, part = divide(self.group, stretches)
        start = part * stretch
        stop = (start + stretch).at_most(self.columns)
        for row in self._band(rest, self.program.kept - 2, band, bands):
            yield from self._between(row, start, stop)

    def _band(self, number: Value, axis: int, band: Value, bands: Value) -> Iterator[Evaluator]:
        """Neighbouring rows along `axis`, which share one round of divisions."""
        if axis < 0:
            yield self.outer
            return
        rest, part = divide(number, bands)
        outer, first = self._row(rest, axis), part * band
        with self.builder.loop(first, (first + band).at_most(self.sizes[axis])) as position:
            yield outer.at([(axis, position)])

    def _along_row(self, row: Evaluator) -> Iterator[Evaluator]:
        return self._between(row, self.columns.like(0), self.columns)

    def _between(self, row: Evaluator, start: Value, stop: Value) -> Iterator[Evaluator]:
        lanes = self.program.lanes
        whole = stop - ((stop - start) & (lanes - 1))
        with self.builder.loop(start, whole, lanes) as first:
            yield row.at(span=Span(first, lanes))
        with self.builder.loop(whole, stop) as first:
            yield row.at(span=Span(first))
