"""Tiles in float32, by ordinary multiply-adds. Each thread has a rectangle of them in registers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ingle.compiler.kernel.builder import Register, Variable
from ingle.compiler.kernel.halves import from_memory
from ingle.compiler.kernel.ir import Buffer
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.tiles.unit import Matrix, Panel, Tile, Unit, split_number
from ingle.core.dtypes import float32, int32


class PlainUnit(Unit):
    """Held rows are transposed, so that one load gives a column of a thread's rows."""

    run = 4
    padding = 4
    """Of a panel's rows, so that neighbouring ones start in different banks."""
    unroll = 4

    @property
    def block(self) -> int:
        """The most columns that one loop works on."""
        return 32

    @property
    def _first_row(self) -> Register:
        return split_number(self.thread, self.tiling.across)[0] * self.tiling.lanes

    def _own_rows(self) -> Register:
        return self.builder.ramp(int32, self.tiling.lanes) + self._first_row

    def columns(self) -> list[Register]:
        return [self.seat + each for each in range(0, self.tiling.depth, self.tiling.across)]

    def hold(self, matrix: Matrix, first: Register) -> Panel:
        builder, rows = self.builder, self.tiling.rows
        panel = Panel(
            builder.shared(float32, rows * matrix.width), float32, matrix.width, rows, self.zero
        )
        starts = matrix.start((self.rows + first).at_most(matrix.height - 1))
        with builder.loop(
            self.seat, self.zero + matrix.width, self.tiling.across, self.unroll
        ) as k:
            column = from_memory(builder.load(matrix.buffer, starts + k), matrix.dtype)
            builder.store(panel.buffer, k * rows + self._first_row, column)
        return panel

    @contextlib.contextmanager
    def stream(
        self, first: Register, last: Register, matrices: Sequence[Matrix]
    ) -> Iterator[tuple[Register, list[Panel]]]:
        with self.builder.loop(first, last, self.tiling.depth) as start:
            panels = [self._copy(each, start, last) for each in matrices]
            self.builder.do("barrier")
            yield start, panels
            self.builder.do("barrier")

    def _copy(self, matrix: Matrix, first: Register, last: Register) -> Panel:
        width, span = matrix.width, self.run * self.tiling.across
        # `accumulate` reads a whole span, and drops the sums past the width.
        size = self.tiling.depth * self._pitch(width) + -width % span
        return self._fill(self.scratch(matrix.buffer, float32, size), matrix, first, last)

    def _pitch(self, width: int) -> int:
        return width + self.padding * (width > self.padding)

    def _fill(self, shared: Buffer, matrix: Matrix, first: Register, last: Register) -> Panel:
        builder, width, pitch = self.builder, matrix.width, self._pitch(matrix.width)
        run = math.gcd(width, 4 if builder.target.is_gpu else 16)
        with self.share_of(self.tiling.depth * width // run) as number:
            row, column = split_number(number, width // run)
            position = matrix.start(first + row) + column * run
            raw = builder.load(matrix.buffer, position, first + row < last, run)
            builder.store(shared, row * pitch + column * run, from_memory(raw, matrix.dtype))
        return Panel(shared, float32, width, pitch, self.zero)

    def _slices(self, streamed: Panel) -> Iterator[tuple[int, Panel]]:
        """Its parts, each with its first column. One is valid until the next is asked for."""
        yield 0, streamed

    def _column(self, panel: Panel, k: Register) -> Register:
        position = k * panel.pitch + self._first_row
        return self.builder.load(panel.buffer, position, lanes=self.tiling.lanes)

    def dots(self, held: Panel, streamed: Panel) -> Tile:
        builder, columns, run = self.builder, self.columns(), self.run
        zero, found = builder.constant(0, float32), []
        for first in range(0, len(columns), self.block):
            own = columns[first : first + self.block]
            totals = [builder.variable(zero, self.tiling.lanes) for _ in own]
            for offset, panel in self._slices(streamed):
                starts = [column * panel.pitch for column in own]
                with builder.loop(0, self.zero + panel.width, run, self.unroll) as k:
                    lefts = [self._column(held, k + (offset + step)) for step in range(run)]
                    for start, total in zip(starts, totals, strict=True):
                        rights = builder.load(panel.buffer, start + k, lanes=run).split()
                        for left, right in zip(lefts, rights, strict=True):
                            total.set(left.fma(right, total.get()))
            found += [total.get() for total in totals]
        return found

    def _exchanged(self, weights: Tile) -> Panel:
        """A tile in shared memory, where each thread can read the whole of its rows."""
        builder, depth, pitch = self.builder, self.tiling.depth, self.tiling.rows + self.padding
        shared = self.scratch("weights", float32, depth * pitch)
        builder.do("barrier")
        for column, weight in zip(self.columns(), weights, strict=True):
            builder.store(shared, column * pitch + self._first_row, weight)
        builder.do("barrier")
        return Panel(shared, float32, depth, pitch, self.zero)

    def accumulate(
        self, sums: Any, weights: Tile, streamed: Panel, decay: Register | None = None
    ) -> None:
        if decay is not None:
            for total in sums:
                total.set(total.get() * decay)
        left, across = self._exchanged(weights), self.tiling.across
        for offset, panel in self._slices(streamed):
            slots = ceil_div(panel.width, self.run * across) * self.run
            self._add(sums[offset // across :][:slots], left, panel, self.seat * self.run)

    def _add(self, totals: Sequence[Variable], left: Panel, right: Panel, first: Register) -> None:
        builder, run = self.builder, self.run
        with builder.loop(0, self.zero + left.width, 1, 2 * self.unroll) as k:
            weights, start = self._column(left, k), k * right.pitch + first
            for slot in range(0, len(totals), run):
                values = builder.load(right.buffer, start + slot * self.tiling.across, lanes=run)
                for total, value in zip(totals[slot:], values.split(), strict=False):
                    total.set(weights.fma(value, total.get()))
