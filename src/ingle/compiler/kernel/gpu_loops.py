"""A program's loops on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ingle.compiler.kernel.builder import Operand, Register, Variable
from ingle.compiler.kernel.elementwise import COMBINERS, Join
from ingle.compiler.kernel.evaluator import Evaluator, Span
from ingle.compiler.kernel.ir import Buffer, Geometry
from ingle.compiler.kernel.loops import (
    Grid,
    Loops,
    ceil_div,
    divide,
    next_power_of_two,
    rows_and_columns,
)
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.kernel.target import Target
from ingle.core import dtypes

_ELEMENTS_PER_THREAD = 16
_TILE_WIDTH = 4
_COALESCED_THREADS = 8
_TRANSPOSED_SIDE = 32


class GpuLoops(Loops):
    """A group's threads cover the vector axis in x, and several rows in y."""

    _GROUP = 256

    def __init__(self, outer: Evaluator) -> None:
        super().__init__(outer)
        self.x, self.y = (self.builder.place(name, self.program.index_dtype) for name in "xy")
        self.width, self.height, self.rows, self.chunks = (self._parameter() for _ in range(4))
        self._points: list[Evaluator] = []
        self._is_writer = self.x.eq(0)
        """Whether this is the one thread that stores a row's values."""
        # A short last reduced axis can't keep a row's threads busy, so x is split: a column along
        # that axis, and a layer along the first reduced one.
        self._layer, self._column, self._row_threads = self.x.like(0), self.x, self.width
        if self.program.along_reduced and self.program.reduced > 1:
            self._row_threads = self._parameter()
            self._layer, self._column = divide(self.x, self._row_threads)

    @staticmethod
    def geometry(program: LoopProgram, sizes: Sequence[int], target: Target) -> Grid:
        rows, columns = rows_and_columns(program, sizes)
        vectors, usual = ceil_div(columns, program.lanes), min(GpuLoops._GROUP, target.threads)
        if program.along_reduced:
            to_fill = min(ceil_div(target.parallelism, rows), vectors)
            wanted = max(ceil_div(columns, program.resident or _ELEMENTS_PER_THREAD), to_fill)
            x = min(next_power_of_two(wanted), target.threads)
            row_threads: tuple[int, ...] = ()
            if program.reduced > 1:
                row_threads = (min(next_power_of_two(vectors), target.threads, max(x, 32)),)
                layers = min(sizes[program.kept], max(target.parallelism // (rows * x), 32 // x, 1))
                x = min(row_threads[0] * next_power_of_two(layers), target.threads)
            y = max(usual // x, 1)
            if program.kept == 1:
                return Geometry(ceil_div(rows, y), x, y), (x, y, rows, 1, *row_threads)
            last, tile_width = sizes[program.kept - 1], min(y, _TILE_WIDTH)
            bands, tiles = ceil_div(rows // last, y // tile_width), ceil_div(last, tile_width)
            tiles_per_group = min(max(bands * tiles * x * y // (8 * target.parallelism), 1), tiles)
            chunks = ceil_div(tiles, tiles_per_group)
            # Threads whose loads coalesce get the same position along the last kept axis.
            coalesced_rows = min(max(_COALESCED_THREADS // x, 1), y // tile_width)
            tiling = y // tile_width, tiles_per_group * tile_width, coalesced_rows
            numbers = x, tile_width, rows // last, chunks, *row_threads, *tiling
            return Geometry(bands * chunks, x, y), numbers
        if program.transposes:  # A square tile uses whole cache lines in both directions.
            x = min(vectors, _TRANSPOSED_SIDE // program.lanes)
            y, chunks = usual // x, ceil_div(vectors, x)
            return Geometry(ceil_div(rows, y) * chunks, x, y), (x, y, rows, chunks)
        if program.reduced and rows * vectors < target.parallelism:
            usual = 64  # Few threads with long loops: spread them over more of the device.
        chunks = ceil_div(vectors, usual)
        x = vectors if vectors <= 32 else ceil_div(vectors, 32 * chunks) * 32
        y = max(usual // x, 1)
        return Geometry(ceil_div(rows, y) * chunks, x, y), (x, y, rows, chunks)

    def kept(self) -> Iterator[Evaluator]:
        band, part = divide(self.group, self.chunks)
        if self.program.along_reduced:
            yield from self._tiled_rows(band, part)
            return
        row = band * self.height + self.y
        first = part * self.width * self.program.lanes + self._own_offset()
        with self.builder.when((row < self.rows) & (first < self.columns)):
            yield self._row(row, self.program.kept - 1).at(span=self._span(first))

    def _tiled_rows(self, band: Register, part: Register) -> Iterator[Evaluator]:
        """A group takes a 2-D tile of rows, and slides it along the last kept axis.

        That reuses the loads of a broadcast operand. Spare threads recompute a valid row, since
        every thread must reach each barrier.
        """
        axis = self.program.kept - 1
        size = self.sizes[axis]
        if axis == 0:
            row = band * self.height + self.y
            self._is_writer &= row < size
            own = self.outer.at([(0, row.at_most(size - 1))])
            self._points = self._resident_points(own)
            # With registers to spare, start all loads at once, and not after each barrier.
            for point in self._points if self.program.resident < _ELEMENTS_PER_THREAD else ():
                point.prepare(_invariant_loads(self.program, None))
            yield own
            return
        tile_height, chunk, coalesced_rows = (self._parameter() for _ in range(3))
        rest, minor_row = divide(self.y, coalesced_rows)
        major_row, tile_column = divide(rest, self.height)
        row = band * tile_height + major_row * coalesced_rows + minor_row
        outer, start = self._row(row.at_most(self.rows - 1), axis), part * chunk
        held = self._resident_points(outer)
        for point in held:  # Hoist invariant loads: compilers don't move them across barriers.
            point.prepare(_invariant_loads(self.program, axis))
        with self.builder.loop(start, (start + chunk).at_most(size), self.height) as first:
            self._is_writer &= (row < self.rows) & (first + tile_column < size)
            position = [(axis, (first + tile_column).at_most(size - 1))]
            self._points = [point.at(position) for point in held]
            yield outer.at(position)

    def _row_vectors(self, row: Evaluator) -> Iterator[Evaluator]:
        if self.program.resident:
            self._points = self._points or self._resident_points(row)
            for point in self._points:
                point.known |= row.known
                yield point
            return
        step = self._row_threads * self.program.lanes
        with self.builder.loop(self._own_offset(), self.columns, step, unroll=4) as first:
            yield row.at(span=self._span(first))

    def _resident_points(self, row: Evaluator) -> list[Evaluator]:
        spans = self._resident_spans() if self.program.resident else ()
        return [row.at(span=span) for span in spans]

    def _resident_spans(self) -> Iterator[Span]:
        lanes = self.program.lanes
        step = self._row_threads * lanes
        for part in range(self.program.resident // lanes):
            first = self._own_offset() + step * part
            if self.program.aligned:  # Past the end, read the last vector again, and ignore it.
                yield Span(first.at_most(self.columns - lanes), lanes, None, first < self.columns)
            else:
                yield self._span(first)

    def _start_and_step(self, axis: int) -> tuple[Operand, Operand]:
        if self.program.along_reduced and axis == self.program.kept:
            return self._layer, self.width / self._row_threads
        return 0, 1

    def _own_offset(self) -> Register:
        return self._column * self.program.lanes if self.program.aligned else self._column

    def _span(self, first: Register) -> Span:
        """Aligned lanes are one wide access. Others are strided, so that threads coalesce."""
        lanes = self.program.lanes
        if self.program.aligned or lanes == 1:
            return Span(first, lanes)
        inside = self.builder.ramp(first.dtype, lanes) * self._row_threads + first < self.columns
        return Span(first, lanes, self._row_threads, inside)

    def once_per_row(self) -> Iterator[None]:
        with self.builder.when(self._is_writer):
            yield

    def across_threads(self, combine: str, value: Register) -> Register:
        builder, subgroup, join = self.builder, self.builder.target.subgroup, COMBINERS[combine]
        total = builder.variable(value)
        wide = dtypes.int32 if value.dtype.itemsize < 4 else value.dtype

        def among_neighbours(count: Register, most: int) -> None:
            for distance in (1 << bit for bit in range(most.bit_length() - 1)):
                with builder.when(count > distance):
                    other = builder.emit("shuffle", wide, total.get().to(wide), attr=distance)
                    total.set(join(total.get(), other.to(value.dtype)))

        among_neighbours(self.width, subgroup)
        # A kernel may have any number of reductions, so they reuse one shared buffer.
        used = [each for each in builder.kernel.shared if each.dtype is wide]
        shared = used[0] if used else builder.shared(wide, builder.target.threads)
        start = self.y * self.width
        with builder.when(self.width > subgroup):
            if used or self.program.kept > 1:  # Others may still be reading its last contents.
                builder.do("barrier")
            builder.store(shared, start + self.x, total.get().to(wide))
            builder.do("barrier")
            if subgroup**2 >= builder.target.threads:  # Each combines the subgroups' totals.
                count = self.width >> subgroup.bit_length() - 1
                total.set(
                    builder.load(shared, start + (self.x & (count - 1)) * subgroup).to(value.dtype)
                )
                among_neighbours(count, builder.target.threads // subgroup)
            elif subgroup > 1:
                self._reduce_shared(total, join, shared, start, self.width, subgroup)
            else:  # Every 16th thread first reduces its neighbours.
                spacing = self.width.at_most(16)
                with builder.when((self.x & 15).eq(0)):
                    self._reduce_shared(total, join, shared, start + self.x, spacing, 1)
                    builder.store(shared, start + self.x, total.get().to(wide))
                builder.do("barrier")
                self._reduce_shared(total, join, shared, start, self.width, spacing)
        return total.get()

    def _reduce_shared(
        self,
        total: Variable,
        join: Join,
        shared: Buffer,
        start: Register,
        count: Register,
        step: Operand,
    ) -> None:
        dtype = total.get().dtype
        total.set(self.builder.load(shared, start).to(dtype))
        with self.builder.loop(step, count, step) as offset:
            total.set(join(total.get(), self.builder.load(shared, start + offset).to(dtype)))


def _invariant_loads(program: LoopProgram, axis: int | None) -> list[int]:
    """The loads that depend neither on `axis` nor on a reduction."""
    free: list[bool] = []
    for op, _, args, attr in program.expressions:
        is_bound = op == "reduce" or (op == "axis" and attr == axis)
        free.append(not is_bound and all(free[arg] for arg in args))
    return [i for i, each in enumerate(program.expressions) if each.op == "load" and free[i]]
