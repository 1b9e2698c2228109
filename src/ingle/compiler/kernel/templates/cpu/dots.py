"""`x @ w.mT` for a few rows of `x`, as dot products. It reads `w` once, in order, as it lies.

A group takes as many rows of `w` as a vector has lanes. A few of those at a time are multiplied by
a few rows of `x`, each pair in its own vector of partial sums.

Buffers: `x`, the reader's, then the epilogue's. Parameters: the epilogue's, then `Dots.launch`'s.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter
from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of, parameters
from ingle.core.dtypes import DType, int32, int64

UNIT = 32
"""The elements in one step of the inner loop: the usual block, so that its work is shared."""
MOST_ROWS = 40
"""With more, it pays to transpose panels of `w` for `tiles`."""


class Reader(Protocol):
    """`length` is the distance between rows, in elements."""

    def prepare(
        self, slot: Register, row: Register, length: Register, start: Register, stop: Register
    ) -> None: ...

    def vector(
        self,
        slot: Register,
        row: Register,
        length: Register,
        start: Register,
        at: Register,
        mask: Mask,
    ) -> Register: ...

    def prefetch(self, element: Register, count: int) -> None: ...


class Matrix(Hashable, Protocol):
    @property
    def segment(self) -> int:
        """The most elements of a row that its reader prepares at once: a multiple of `UNIT`."""

    def reader(self, builder: Builder, slots: int) -> Reader:
        """Declares its buffers."""


class Dots(NamedTuple):
    dtype: DType
    rows: int
    """Of `x`, in a tile."""
    has_tail: bool
    matrix: Matrix
    epilogue: Epilogue

    def launch(
        self, rows: int, columns: int, depth: int, strides: tuple[int, int], target: Target
    ) -> tuple[Geometry, tuple[int, ...]]:
        """`strides` are between the rows of `x` and of `w`."""
        work = (rows + 4) * columns * depth // 4
        geometry = Geometry(ceil_div(columns, lanes_of(self.dtype, target)), work=work)
        return geometry, (rows, columns, depth, *strides)


def tile_rows(rows: int, target: Target) -> int:
    """Equal tiles, each as tall as the registers allow."""
    return ceil_div(rows, ceil_div(rows, 5 if target.registers > 16 else 4))


def _totals(vectors: Sequence[Register]) -> Register:
    """The sum of each vector, in its own lane."""
    lanes = vectors[0].lanes
    while len(vectors) > 1:
        vectors = [
            a.pick(range(0, 2 * lanes, 2), b) + a.pick(range(1, 2 * lanes, 2), b)
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def dot_products(dots: Dots, target: Target) -> Kernel:
    builder, lanes = Builder("dot_products", target), lanes_of(dots.dtype, target)
    together = min(4 if 4 * dots.rows <= target.registers * 5 // 8 else 2, lanes)
    x, reader = builder.buffer(dots.dtype), dots.matrix.reader(builder, together)
    epilogue = EpilogueWriter(builder, dots.epilogue)
    rows, columns, depth, x_stride, length = parameters(builder, 5)
    sums = builder.shared(dots.dtype, dots.rows * lanes * lanes)
    column, zero = builder.place("group", int64) * lanes, builder.constant(0, dots.dtype)

    # The hardware doesn't follow interleaved rows, so the next are fetched, evenly over the tiles.
    tiles = (rows + (dots.rows - 1)) / dots.rows
    pace = (tiles + (together * UNIT - 1)) / tiles
    following = (column + (tiles > 1).select(column.like(lanes), 2 * together)) * length

    def multiply(
        starts: Sequence[Register], first: Register, ahead: Register
    ) -> list[list[Register]]:
        """The partial sums for some rows of `x`, by the rows of `w` from `first`."""
        lines = [(first.like(i), (first + i).at_most(columns - 1), length) for i in range(together)]
        totals = [[builder.variable(zero, lanes) for _ in lines] for _ in starts]

        def add(begin: Register, at: Register, mask: Mask) -> None:
            weights = [reader.vector(*line, begin, at, mask) for line in lines]
            weights = [mask.select(each, 0) for each in weights] if mask else weights
            for start, own in zip(starts, totals, strict=True):
                values = builder.load(x, start + at, mask, lanes)
                for weight, total in zip(weights, own, strict=True):
                    total.set(weight.fma(values, total.get()))

        with builder.loop(0, depth, dots.matrix.segment) as begin:
            end = (begin + dots.matrix.segment).at_most(depth)
            for line in lines:
                reader.prepare(*line, begin, end)
            with builder.loop(begin / UNIT, end / UNIT) as step:
                reader.prefetch(ahead + step * pace, together * UNIT)
                for offset in range(0, UNIT, lanes):
                    add(begin, step * UNIT + offset, None)
            if dots.has_tail:
                with builder.loop(end / UNIT * UNIT, end, lanes) as at:
                    add(begin, at, builder.ramp(int32, lanes) < (end - at).to(int32))
        return [[total.get() for total in own] for own in totals]

    with builder.loop(0, rows, dots.rows) as top:
        starts = [(top + i).at_most(rows - 1) * x_stride for i in range(dots.rows)]
        with builder.loop(0, column.like(lanes), together) as across:
            ahead = following + (top / dots.rows * lanes + across) * length / tiles
            for row, own in enumerate(multiply(starts, column + across, ahead)):
                for i, total in enumerate(own):
                    builder.store(sums, (across + (row * lanes + i)) * lanes, total)
        with builder.loop(0, (rows - top).at_most(dots.rows)) as down:
            places = ((down * lanes + i) * lanes for i in range(lanes))
            value = _totals([builder.load(sums, place, lanes=lanes) for place in places])
            for (mask,) in edge_masks(columns - column, lanes):
                epilogue.store(value, (top + down) * columns + column, column, mask)
    return builder.kernel
