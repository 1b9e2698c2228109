"""Plain tiles for a GPU with little shared memory, as WebGPU's have."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.templates.tiles.plain import PlainUnit
from ingle.compiler.kernel.templates.tiles.unit import Matrix, Panel
from ingle.core.dtypes import float32


class SlicedUnit(PlainUnit):
    """A product brings its streamed operand in a slice at a time, and all use the same memory."""

    @contextlib.contextmanager
    def stream(
        self, first: Register, last: Register, matrices: Sequence[Matrix]
    ) -> Iterator[tuple[Register, list[Panel]]]:
        with super().stream(first, last, matrices) as (start, panels):
            self._step = {each.buffer: each for each in matrices}, start, last
            yield start, panels

    def _copy(self, matrix: Matrix, first: Register, last: Register) -> Panel:
        """Only what is too narrow to be multiplied is copied now."""
        if matrix.width <= self.run:
            return super()._copy(matrix, first, last)
        return Panel(matrix.buffer, matrix.dtype, matrix.width, 0, self.zero)

    def _slices(self, streamed: Panel) -> Iterator[tuple[int, Panel]]:
        (matrices, first, last), most = self._step, self.tiling.slice
        shared = self.scratch("slice", float32, self.tiling.depth * self._pitch(most))
        for offset in range(0, streamed.width, most):
            part = _columns(matrices[streamed.buffer], offset, most)
            self.builder.do("barrier")
            panel = self._fill(shared, part, first, last)
            self.builder.do("barrier")
            yield offset, panel


def _columns(matrix: Matrix, first: int, most: int) -> Matrix:
    width = min(most, matrix.width - first)
    return matrix._replace(width=width, start=lambda row: matrix.start(row) + first)
