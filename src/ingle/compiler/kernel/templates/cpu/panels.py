"""The hooks that load a matrix of floats for `tiles` and `dots`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.target import LINE_BYTES
from ingle.compiler.kernel.templates.cpu.dots import Reader
from ingle.compiler.kernel.templates.cpu.tiles import CHUNK, Chunk, Loader
from ingle.compiler.kernel.templates.cpu.vectors import (
    edge_masks,
    lanes_of,
    transposed,
)
from ingle.core.dtypes import DType


class Floats(NamedTuple):
    dtype: DType
    is_transposed: bool
    """The inner axis is contiguous, as in a layer's weight. Otherwise the columns are."""

    @property
    def segment(self) -> int:
        return 1 << 40

    def reader(self, builder: Builder, slots: int) -> Reader:
        return _Lines(builder, self.dtype)

    def loader(self, builder: Builder) -> Loader:
        return (_Columns if self.is_transposed else _Rows)(builder, self.dtype)


def share_of(count: int, row: Register, rows: Register, step: int) -> tuple[Register, Register]:
    """The range of `count` items that falls to the tile of `step` rows from `row`."""
    each = (rows + (count * step - 1)) / rows
    first = row / step * each
    return first, (first + each).at_most(count)


def store_transposed(chunk: Chunk, columns: Sequence[Register], k: Register, at: Register) -> None:
    """Stage a square of the operand, from a vector for each of its columns."""
    for i, row in enumerate(transposed(columns)):
        k.builder.store(chunk.stage, (k + i) * chunk.width + at, row)


class _Lines:
    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder, self.source = builder, builder.buffer(dtype)
        self.lanes, self.line = lanes_of(dtype, builder.target), LINE_BYTES // dtype.itemsize

    def prepare(
        self, slot: Register, row: Register, length: Register, start: Register, stop: Register
    ) -> None:
        """Floats are read as they are."""

    def vector(
        self,
        slot: Register,
        row: Register,
        length: Register,
        start: Register,
        at: Register,
        mask: Mask,
    ) -> Register:
        return self.builder.load(self.source, row * length + at, mask, self.lanes)

    def prefetch(self, element: Register, count: int) -> None:
        for offset in range(0, count, self.line):
            self.builder.prefetch(self.source, element + offset)


class _Rows:
    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder, self.source = builder, builder.buffer(dtype)
        self.lanes, self.line = lanes_of(dtype, builder.target), LINE_BYTES // dtype.itemsize

    def load(self, chunk: Chunk) -> None:
        builder, lanes = self.builder, self.lanes
        for masks in edge_masks(chunk.columns - chunk.column, lanes, chunk.width // lanes):
            with builder.loop(0, chunk.height) as k:
                start = chunk.start + chunk.column + builder.load(chunk.rows, k)
                for i, mask in enumerate(masks):
                    value = builder.load(self.source, start + i * lanes, mask, lanes)
                    builder.store(chunk.stage, k * chunk.width + i * lanes, value)

    def prefetch(self, chunk: Chunk, row: Register, rows: Register, step: int) -> None:
        """It guesses that the next chunk's rows are spaced as this one's, and follow them."""
        builder = self.builder
        first, second, last = (builder.load(chunk.rows, row.like(k)) for k in (0, 1, CHUNK - 1))
        ahead = chunk.start + chunk.column + last + second - first - first
        with builder.loop(*share_of(CHUNK, row, rows, step)) as k:
            start = ahead + builder.load(chunk.rows, k)
            for column in range(0, chunk.width, self.line):
                builder.prefetch(self.source, start + column)


class _Columns(_Rows):
    def _start(self, chunk: Chunk, column: Register) -> Register:
        inside = (chunk.column + column).at_most(chunk.columns - 1)
        return chunk.start + chunk.first + inside * chunk.column_stride

    def load(self, chunk: Chunk) -> None:
        builder, lanes = self.builder, self.lanes
        with builder.loop(0, chunk.first.like(chunk.width), lanes) as at:
            starts = [self._start(chunk, at + i) for i in range(lanes)]
            with builder.loop(0, chunk.height, lanes) as k:
                for (mask,) in edge_masks(chunk.height - k, lanes):
                    columns = [builder.load(self.source, each + k, mask, lanes) for each in starts]
                    store_transposed(chunk, columns, k, at)

    def prefetch(self, chunk: Chunk, row: Register, rows: Register, step: int) -> None:
        with self.builder.loop(*share_of(chunk.width, row, rows, step)) as column:
            start = self._start(chunk, column)
            for k in range(CHUNK, 2 * CHUNK, self.line):
                self.builder.prefetch(self.source, start + k)
