"""Tiles on a CPU, whose one thread has all of a group's rows in a vector."""

from __future__ import annotations

from typing import Any

from ingle.compiler.kernel.builder import Operand, Register
from ingle.compiler.kernel.halves import to_memory
from ingle.compiler.kernel.templates.tiles.plain import PlainUnit
from ingle.compiler.kernel.templates.tiles.unit import Matrix, Panel, Tile, variables
from ingle.core.dtypes import float32, int32

_STORED_RUN = 8


class VectorUnit(PlainUnit):
    """Sums outnumber the registers, so they are a transposed panel."""

    run, padding, unroll = 1, 0, 1

    @property
    def block(self) -> int:
        """As many as fill half of the registers."""
        target = self.builder.target
        return max(min(target.registers * target.register_bytes // (8 * self.tiling.lanes), 8), 1)

    def sums(self, width: int) -> Panel:
        builder, rows = self.builder, self.tiling.rows
        shared = builder.shared(float32, width * rows)
        with builder.loop(0, self.zero + width * rows, rows) as start:
            builder.store(shared, start, builder.spread(builder.constant(0, float32), rows))
        return Panel(shared, float32, width, rows, self.zero)

    def accumulate(
        self, sums: Any, weights: Tile, streamed: Panel, decay: Register | None = None
    ) -> None:
        builder, left = self.builder, self._exchanged(weights)
        with builder.loop(0, self.zero + sums.width, self.block) as first:
            columns = [first + each for each in range(self.block)]
            before = [self._column(sums, each) for each in columns]
            scaled = before if decay is None else [each * decay for each in before]
            totals = variables(scaled, self.tiling.lanes)
            self._add(totals, left, streamed, first)
            for column, total in zip(columns, totals, strict=True):
                builder.store(sums.buffer, column * sums.pitch, total.get())

    def store(self, sums: Any, factor: Operand, matrix: Matrix, first: Register) -> None:
        builder, width = self.builder, self.zero + matrix.width
        with builder.loop(0, width) as k:
            builder.store(sums.buffer, k * sums.pitch, self._column(sums, k) * factor)
        with builder.loop(0, (matrix.height - first).at_most(self.tiling.rows)) as row:
            start = matrix.start(first + row)
            with builder.loop(0, width, _STORED_RUN) as k:
                places = (builder.ramp(int32, _STORED_RUN) + k) * sums.pitch + row
                values = to_memory(builder.load(sums.buffer, places), matrix.dtype)
                builder.store(matrix.buffer, start + k, values)
