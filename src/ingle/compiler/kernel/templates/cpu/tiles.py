"""A register-tiled matrix product, whose rows and inner axis are each several strided axes.

That makes it a convolution too, and both of its gradients, with no im2col in memory. A group
computes a band of rows by a panel of columns. For each chunk of the inner axis, a hook puts the
right operand's part on the stack, and each tile of the band adds its product with that. The left
operand is read where it lies, one broadcast element at a time, through tables of offsets.

Buffers: the left operand, the hook's, then the epilogue's. Parameters: the epilogue's, then
`Product.numbers`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter
from ingle.compiler.kernel.ir import Buffer, Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import (
    Axis,
    axis_parameters,
    edge_masks,
    flattened,
    lanes_of,
    offsets,
    parameters,
    round_up,
    tabulate_offsets,
    vectors_for,
    with_rank,
)
from ingle.core.dtypes import DType, int64

RANK = 4
"""The most axes that the batch, the rows and the inner axis may each have."""
CHUNK = 96
"""Along the inner axis. So many of a panel's rows fit the first cache."""
_MOST_ROWS = 288
"""In a band. More spread the hook's work further, but their sums must stay in the cache."""
_MOST_TILE_ROWS = 10
"""Each takes a general register for its address, of which x86 has 15."""
_AHEAD = 24
"""The rows past a band that are tabulated too, for prefetching."""
_LOADING_COST = 12
"""The hook takes about as long as this many rows do."""
_PRODUCTS_PER_OPERATION = 4


class Chunk(NamedTuple):
    """The part of the right operand that a hook loads: row `k` goes to `k * width` of `stage`."""

    stage: Buffer
    width: int
    first: Register
    height: Register
    """The range along the inner axis."""
    depth: Register
    rows: Buffer
    """The offset of each of those."""
    column: Register
    columns: Register
    """The panel's first column, and the operand's number of them."""
    start: Register
    column_stride: Register


class Loader(Protocol):
    def load(self, chunk: Chunk) -> None:
        """It fills columns past the edge too, since what the stack held may be slow subnormals."""

    def prefetch(self, chunk: Chunk, row: Register, rows: Register, step: int) -> None:
        """Fetch the next chunk's share for the tile of `step` rows from `row`, among `rows`."""


class Hook(Hashable, Protocol):
    def loader(self, builder: Builder) -> Loader:
        """Declares its buffers."""


class Tiling(NamedTuple):
    name: str
    dtype: DType
    vectors: int
    hook: Hook
    epilogue: Epilogue
    term: str = "product"


_TERMS: dict[str, Callable[[Register, Register, Register], Register]] = {
    "product": lambda a, b, total: a.fma(b, total),
    "square": lambda a, b, total: (gap := a - b).fma(gap, total),
    "magnitude": lambda a, b, total: (a - b).math("fabs") + total,
}
"""What a pair of elements adds to a sum. The last two are of their difference."""


def _tile_rows(vectors: int, target: Target) -> int:
    return min(target.registers * 3 // 4 // vectors, _MOST_TILE_ROWS)


def _bands(rows: int, others: int, target: Target) -> int:
    """Each band loads the panel again, so there are more only to give the threads equal work."""
    threads, fewest = target.parallelism // 8, ceil_div(rows, _MOST_ROWS - _MOST_TILE_ROWS)

    def time(bands: int) -> int:
        return ceil_div(bands * others, threads) * (ceil_div(rows, bands) + _LOADING_COST)

    return min({fewest, fewest + 1, round_up(fewest, ceil_div(threads, others))}, key=time)


def panel_vectors(columns: int, dtype: DType, target: Target) -> int:
    return vectors_for(columns, lanes_of(dtype, target), target.registers // 8)


class Product(NamedTuple):
    """Sizes and strides, in elements. The result's columns are neighbours."""

    rows: Sequence[Axis]
    """With strides in the left operand and the result."""
    inner: Sequence[Axis]
    """With strides in the left operand and the right."""
    columns: int
    column_stride: int
    """In the right operand."""
    batch: Sequence[Axis] = ()
    """With strides in both operands, the result and the epilogue's columns."""
    starts: tuple[int, int, int] = (0, 0, 0)
    parts: int = 1
    """The inner axis may be split. Each part then has its own result, `part_stride` apart."""
    part_stride: int = 0

    def launch(self, tiling: Tiling, target: Target) -> tuple[Geometry, list[int]]:
        """The geometry and the numbers."""
        rows, depth, batch = (
            math.prod([axis[0] for axis in axes]) for axes in (self.rows, self.inner, self.batch)
        )
        width = tiling.vectors * lanes_of(tiling.dtype, target)
        panels = ceil_div(self.columns, width)
        others = batch * self.parts * panels
        bands = _bands(rows, others, target)
        band = round_up(ceil_div(rows, bands), _tile_rows(tiling.vectors, target))
        bands = ceil_div(rows, band)
        part = round_up(ceil_div(depth, self.parts), CHUNK)
        numbers = (
            (rows, self.columns, depth, band, bands, panels, part, self.parts, self.part_stride),
            (self.column_stride, self.starts),
            with_rank(self.batch, RANK, 4),
            with_rank(self.rows, RANK, 2),
            with_rank(self.inner, RANK, 2),
        )
        work = batch * max(rows, 16) * panels * width * max(depth, 8) // _PRODUCTS_PER_OPERATION
        return Geometry(others * bands, work=work), flattened(numbers)


def tiled_product(tiling: Tiling, target: Target) -> Kernel:
    builder = Builder(tiling.name, target)
    _Group(builder, tiling).write()
    return builder.kernel


class _Group:
    def __init__(self, builder: Builder, tiling: Tiling) -> None:
        self.builder, self.dtype, self.vectors = builder, tiling.dtype, tiling.vectors
        self.lanes = lanes_of(tiling.dtype, builder.target)
        self.width, self.tile = self.lanes * self.vectors, _tile_rows(self.vectors, builder.target)
        self.left, self.loader = builder.buffer(tiling.dtype), tiling.hook.loader(builder)
        self.epilogue, self.add_term = EpilogueWriter(builder, tiling.epilogue), _TERMS[tiling.term]
        self.stage = builder.shared(self.dtype, CHUNK * self.width)
        self.sums = builder.shared(self.dtype, _MOST_ROWS * self.width)
        self.left_rows, self.result_rows = (
            builder.shared(int64, _MOST_ROWS + _AHEAD) for _ in "lr"
        )
        self.left_inner, self.right_inner = (builder.shared(int64, CHUNK) for _ in "lr")

    def write(self) -> None:
        builder = self.builder
        rows, columns, depth, band, bands, panels, part, parts = parameters(builder, 8)
        part_stride, column_stride, *starts = parameters(builder, 5)
        batch_axes, row_axes, inner_axes = (axis_parameters(builder, RANK, n) for n in (4, 2, 2))
        rest, panel = divide(builder.place("group", int64), panels)
        rest, band_number = divide(rest, bands)
        matrix, part_number = divide(rest, parts)
        left, right, result, column_start = offsets(matrix, batch_axes)
        first_row, column = band_number * band, panel * self.width
        height = (rows - first_row).at_most(band)
        tabulate_offsets(
            (self.left_rows, self.result_rows), first_row, band + _AHEAD, rows - 1, row_axes
        )
        result = result + starts[2] + part_number * part_stride + column
        begin = (part_number * part).at_most(depth)
        end = (begin + part).at_most(depth)
        # An empty range still takes one round, which stores zeros.
        with builder.loop(begin, end.at_least(begin + 1), CHUNK) as first:
            count = (end - first).at_most(CHUNK)
            tables = self.left_inner, self.right_inner
            tabulate_offsets(tables, first, count, depth - 1, inner_axes)
            chunk = Chunk(
                *(self.stage, self.width, first, count, depth, self.right_inner),
                *(column, columns, right + starts[1], column_stride),
            )
            self.loader.load(chunk)
            is_last = first + CHUNK >= end
            with builder.loop(0, height, self.tile) as row:
                # With one chunk, every tile may as well use the same, cached, place for its sums.
                slot = (end - begin > CHUNK).select(row, 0)
                with builder.when(is_last):
                    self._prefetch_results(row, result)
                with builder.when(~is_last):
                    self.loader.prefetch(chunk, row, height, self.tile)
                self._add_tile(row, slot, left + starts[0], count, first > begin)
                with builder.when(is_last):
                    left_over = (height - row).at_most(self.tile), columns - column
                    self._finish(row, slot, *left_over, result, column_start + column)

    def _prefetch_results(self, row: Register, result: Register) -> None:
        with self.builder.loop(row, row + self.tile) as each:
            position = result + self.builder.load(self.result_rows, each)
            for column in range(0, self.width, 64 // self.dtype.itemsize):
                self.epilogue.prefetch(position + column)

    def _add_tile(
        self, row: Register, slot: Register, left: Register, count: Register, adds: Register
    ) -> None:
        builder, lanes = self.builder, self.lanes
        starts = [builder.load(self.left_rows, row + i) + left for i in range(self.tile)]
        zero = builder.constant(0, self.dtype)
        totals = [[builder.variable(zero, lanes) for _ in range(self.vectors)] for _ in starts]
        with builder.loop(0, count) as k:
            offset = builder.load(self.left_inner, k)
            if builder.target.registers > 16:  # A smaller tile leaves no spare issue slots.
                coming = builder.load(self.left_rows, row + self.tile + (k & 7))
                builder.prefetch(self.left, left + coming + offset)
            right = [
                builder.load(self.stage, k * self.width + vector * lanes, lanes=lanes)
                for vector in range(self.vectors)
            ]
            for start, line in zip(starts, totals, strict=True):
                element = builder.load(self.left, start + offset)
                for vector, total in zip(right, line, strict=True):
                    total.set(self.add_term(vector, element, total.get()))
        in_order = [total for line in totals for total in line]
        places = [slot * self.width + i * lanes for i in range(len(in_order))]
        with builder.when(adds):
            for place, total in zip(places, in_order, strict=True):
                total.set(total.get() + builder.load(self.sums, place, lanes=lanes))
        for place, total in zip(places, in_order, strict=True):
            builder.store(self.sums, place, total.get())

    def _finish(
        self,
        row: Register,
        slot: Register,
        rows: Register,
        columns: Register,
        result: Register,
        column: Register,
    ) -> None:
        """The epilogue is in a loop, so that its code is compiled once and not for each vector."""
        builder = self.builder
        with builder.loop(0, columns.at_most(self.width), self.lanes) as across:
            for (mask,) in edge_masks(columns - across, self.lanes):
                with builder.loop(0, rows) as down:
                    value = builder.load(
                        self.sums, (slot + down) * self.width + across, lanes=self.lanes
                    )
                    position = result + across + builder.load(self.result_rows, row + down)
                    self.epilogue.store(value, position, column + across, mask)
