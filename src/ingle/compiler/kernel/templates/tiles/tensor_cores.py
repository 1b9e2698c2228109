"""Tiles of half types on NVIDIA's tensor cores, with sums in float32. A warp has 16 rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ingle.compiler.kernel import matrix_ir
from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.matrix_ir import FETCH_BYTES, SharedMatrix, WarpgroupProduct
from ingle.compiler.kernel.templates.tiles.unit import Matrix, Panel, Tile, Unit, split_number
from ingle.core.dtypes import DType, float32, int32

_SLAB = 64
"""A panel of halves is `SharedMatrix`'s slabs, and its pitch is from one to the next."""


def _swizzled(panel: Panel, row: Register, run: Register) -> Register:
    """Where a row's `run`th 8 elements are."""
    return panel.start + (run >> 3) * panel.pitch + row * _SLAB + ((run ^ row) & 7) * 8


def _flat(tile: Tile) -> list[Register]:
    """In the order of the instructions' lanes."""
    cells = [each.split() for each in tile]
    return [cells[j + c][r] for j in range(0, len(cells), 2) for r in range(2) for c in range(2)]


def _tile(flat: Sequence[Register]) -> Tile:
    builder = flat[0].builder
    return [builder.join(flat[j + c : j + 4 : 2]) for j in range(0, len(flat), 4) for c in range(2)]


def _words(tile: Tile, dtype: DType) -> list[Register]:
    flat = _flat(tile)
    return [matrix_ir.pack_word(*pair, dtype) for pair in zip(flat[::2], flat[1::2], strict=True)]


class WarpUnit(Unit):
    """Each warp multiplies by itself, from registers: Ampere's way, which all later GPUs have."""

    run = 2

    def _own_rows(self) -> Register:
        first = (self.thread >> 5) * 16 + ((self.thread & 31) >> 2)
        return self.builder.ramp(int32, 2) * 8 + first

    def columns(self) -> list[Register]:
        first = self.seat * 2
        return [first + (eight + c) for eight in range(0, self.tiling.depth, 8) for c in range(2)]

    def _panel(self, matrix: Matrix, rows: int, stages: int) -> tuple[Panel, int]:
        """Its first stage, and the size of each."""
        is_half = matrix.dtype.is_half
        size = rows * (-(-matrix.width // _SLAB) * _SLAB if is_half else matrix.width)
        shared = self.scratch(matrix.buffer, matrix.buffer.dtype, stages * size)
        pitch = rows * _SLAB if is_half else matrix.width
        return Panel(shared, matrix.dtype, matrix.width, pitch, self.zero), size

    def _fetch(
        self, panel: Panel, matrix: Matrix, rows: int, first: Register, last: Register
    ) -> None:
        run = FETCH_BYTES // matrix.dtype.itemsize
        runs = matrix.width // run
        padded = runs + runs % 2 * matrix.dtype.is_half  # A product takes 16 at a time.
        with self.share_of(rows * padded) as number:
            row, column = split_number(number, padded)
            exists = first + row < last
            exists = exists & (column < runs) if padded > runs else exists
            source = matrix.start(first + row) + column * run
            plain = panel.start + row * panel.pitch + column * run
            place = _swizzled(panel, row, column) if matrix.dtype.is_half else plain
            matrix_ir.fetch(panel.buffer, place, matrix.buffer, source, exists)

    def hold(self, matrix: Matrix, first: Register) -> Panel:
        panel, _ = self._panel(matrix, self.tiling.rows, 1)
        self._fetch(panel, matrix, self.tiling.rows, first, matrix.height)
        return panel

    @contextlib.contextmanager
    def stream(
        self, first: Register, last: Register, matrices: Sequence[Matrix]
    ) -> Iterator[tuple[Register, list[Panel]]]:
        builder, depth, stages = self.builder, self.tiling.depth, self.tiling.stages
        rings = [self._panel(matrix, depth, stages) for matrix in matrices]

        def panels(stage: Register) -> list[Panel]:
            return [panel._replace(start=stage * size) for panel, size in rings]

        def fetch(stage: Register, start: Register) -> None:
            with builder.when(start < last):
                for panel, matrix in zip(panels(stage), matrices, strict=True):
                    self._fetch(panel, matrix, depth, start, last)
            matrix_ir.end_fetches(builder)

        for ahead in range(stages - 1):
            fetch(self.zero + ahead, first + ahead * depth)
        turn = builder.variable(self.zero)
        with builder.loop(first, last, depth) as start:
            stage = turn.get()
            matrix_ir.await_fetches(builder, stages - 2)
            builder.do("barrier")
            fetch(stage.eq(0).select(stages - 1, stage - 1), start + (stages - 1) * depth)
            yield start, panels(stage)
            turn.set(stage.eq(stages - 1).select(0, stage + 1))
        matrix_ir.await_fetches(builder)
        builder.do("barrier")

    def _left(self, held: Panel, step: int) -> Register:
        row = (self.thread >> 5) * 16 + (self.thread & 15)
        run = ((self.thread >> 4) & 1) + 2 * step
        return matrix_ir.load_matrices(held.buffer, _swizzled(held, row, run))

    def _step(
        self, flat: list[Register], left: Register, right: Panel, step: int, is_transposed: bool
    ) -> None:
        """Add the `step`th 16 of the inner axis, which goes down `right` if it `is_transposed`."""
        builder, thread = self.builder, self.thread
        for pair in range(0, len(flat), 8):
            if is_transposed:
                row, run = (thread & 15) + 16 * step, ((thread >> 4) & 1) + pair // 4
            else:
                row = (thread & 7) + ((thread >> 4) & 1) * 8 + 2 * pair
                run = ((thread >> 3) & 1) + 2 * step
            words = matrix_ir.load_matrices(right.buffer, _swizzled(right, row, run), is_transposed)
            for half, start in enumerate(range(pair, min(pair + 8, len(flat)), 4)):
                sums = builder.join(flat[start : start + 4])
                product = matrix_ir.warp_product(sums, left, words.part(2 * half, 2), right.dtype)
                flat[start : start + 4] = product.split()

    def dots(self, held: Panel, streamed: Panel) -> Tile:
        flat = [self.builder.constant(0, float32)] * (self.tiling.depth // 2)
        for step in range(-(-held.width // 16)):
            self._step(flat, self._left(held, step), streamed, step, is_transposed=False)
        return _tile(flat)

    def accumulate(
        self, sums: Any, weights: Tile, streamed: Panel, decay: Register | None = None
    ) -> None:
        before = [each.get() if decay is None else each.get() * decay for each in sums]
        after = self.add_product(_flat(before), _words(weights, streamed.dtype), streamed, True)
        for total, value in zip(sums, _tile(after), strict=True):
            total.set(value)

    def add_product(
        self, flat: list[Register], words: Sequence[Register], right: Panel, is_transposed: bool
    ) -> list[Register]:
        for step in range(len(words) // 4):
            left = self.builder.join(words[4 * step : 4 * step + 4])
            self._step(flat, left, right, step, is_transposed)
        return flat


class WarpgroupUnit(WarpUnit):
    """Four warps multiply together, straight from shared memory: Hopper's way."""

    def dots(self, held: Panel, streamed: Panel) -> Tile:
        left, right = (SharedMatrix(each.buffer, each.pitch) for each in (held, streamed))
        form = WarpgroupProduct(held.dtype, -(-held.width // 16), left, right, accumulates=False)
        start, lanes = (self.thread >> 7) * (64 * _SLAB), self.tiling.depth // 2
        return _tile(matrix_ir.warpgroup_product(form, lanes, start, streamed.start, ()).split())

    def add_product(
        self, flat: list[Register], words: Sequence[Register], right: Panel, is_transposed: bool
    ) -> list[Register]:
        matrix = SharedMatrix(right.buffer, right.pitch, is_transposed)
        form = WarpgroupProduct(right.dtype, len(words) // 4, None, matrix, accumulates=True)
        left, sums = self.builder.join(words), [self.builder.join(flat)]
        return matrix_ir.warpgroup_product(form, len(flat), left, right.start, sums).split()
