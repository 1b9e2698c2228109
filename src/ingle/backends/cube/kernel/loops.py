"""How a program's loops are shared out among groups, threads and lanes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ingle.backends.cube.kernel.builder import Operand, Value, Variable
from ingle.backends.cube.kernel.elementwise import COMBINERS, Join
from ingle.backends.cube.kernel.evaluator import Evaluator, Span
from ingle.backends.cube.kernel.ir import Buffer, Geometry
from ingle.backends.cube.kernel.program import Program
from ingle.backends.cube.kernel.target import Target
from ingle.core import dtypes

RESIDENT_ELEMENTS = 16
"""How many elements of a row one GPU thread takes, if the row is short enough."""
_TILE_WIDTH = 4
_SERVED_AT_ONCE = 8


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _rows_and_columns(program: Program, sizes: Sequence[int]) -> tuple[int, int]:
    rows = math.prod(sizes[: program.kept if program.along_reduced else program.kept - 1])
    return rows, sizes[program.vector_axis]


class Loops(ABC):
    """Each generator opens blocks in the kernel, and yields an evaluator for each one's body."""

    def __init__(self, outer: Evaluator) -> None:
        self.outer, self.builder, self.program = outer, outer.builder, outer.program
        self.sizes = outer.numbers
        self.columns = self.sizes[self.program.vector_axis]
        self.group = self.builder.place("group", self.program.index_dtype)

    @staticmethod
    @abstractmethod
    def geometry(
        program: Program, sizes: Sequence[int], target: Target
    ) -> tuple[Geometry, tuple[int, ...]]:
        """The launch for these axis sizes, and the arguments that the loops add."""

    @abstractmethod
    def kept(self) -> Iterator[Evaluator]:
        """This thread's positions along the kept axes."""

    @abstractmethod
    def _along_row(self, row: Evaluator) -> Iterator[Evaluator]:
        """This thread's positions along the last reduced axis, where vectors run along it."""

    def across_threads(self, combine: str, value: Value) -> Value:
        """The total over the threads that share a row, known to each of them."""
        return value

    def once_per_row(self) -> Iterator[None]:
        yield

    def reduced(self, row: Evaluator) -> Iterator[Evaluator]:
        """This thread's positions along the reduced axes."""
        program = self.program
        axes = range(program.kept, program.kept + program.reduced - program.along_reduced)
        for inner in self._nested(row, axes):
            yield from self._along_row(inner) if program.along_reduced else (inner,)

    def _nested(self, outer: Evaluator, axes: Sequence[int]) -> Iterator[Evaluator]:
        if not axes:
            yield outer
            return
        innermost = len(axes) == 1 and not self.program.along_reduced
        start, step = self._share(axes[0])
        with self.builder.loop(start, self.sizes[axes[0]], step, 4 if innermost else 1) as position:
            yield from self._nested(outer.at([(axes[0], position)]), axes[1:])

    def _share(self, axis: int) -> tuple[Operand, Operand]:
        """This thread's start and step along a reduced axis that vectors don't run along."""
        return 0, 1

    def _parameter(self) -> Value:
        return self.builder.parameter(self.program.index_dtype)

    def _row(self, row: Value, count: int) -> Evaluator:
        """At a row-major position among the first `count` kept axes."""
        positions = []
        for axis in range(count - 1, 0, -1):
            row, position = _divmod(row, self.sizes[axis])
            positions.append((axis, position))
        return self.outer.at([*positions, (0, row)] if count else [])


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    quotient = (a.unsigned() / b.unsigned()).bitcast(a.dtype)
    return quotient, a - quotient * b


class CpuLoops(Loops):
    """A group takes a band of short rows, or a stretch of a long one.

    Along a row it takes whole vectors first, then single elements.
    """

    _ELEMENTS = 4096

    @staticmethod
    def geometry(
        program: Program, sizes: Sequence[int], target: Target
    ) -> tuple[Geometry, tuple[int, ...]]:
        rows, columns = _rows_and_columns(program, sizes)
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
        rest, part = _divmod(self.group, stretches)
        start = part * stretch
        stop = (start + stretch).at_most(self.columns)
        for row in self._band(rest, self.program.kept - 2, band, bands):
            yield from self._between(row, start, stop)

    def _band(self, number: Value, axis: int, band: Value, bands: Value) -> Iterator[Evaluator]:
        """Neighbouring rows along `axis`, which share one round of divisions."""
        if axis < 0:
            yield self.outer
            return
        rest, part = _divmod(number, bands)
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


class GpuLoops(Loops):
    """A group's threads lie along the vector axis in x, and over rows in y."""

    _GROUP = 256

    def __init__(self, outer: Evaluator) -> None:
        super().__init__(outer)
        self.x, self.y = (self.builder.place(name, self.program.index_dtype) for name in "xy")
        self.width, self.height, self.rows, self.stretches = (self._parameter() for _ in range(4))
        self._points: list[Evaluator] = []
        # A short last axis can't keep a row's threads busy, so they also share out the first.
        self._layer, self._column, self._abreast = self.x.like(0), self.x, self.width
        if self.program.along_reduced and self.program.reduced > 1:
            self._abreast = self._parameter()
            self._layer, self._column = _divmod(self.x, self._abreast)

    @staticmethod
    def geometry(
        program: Program, sizes: Sequence[int], target: Target
    ) -> tuple[Geometry, tuple[int, ...]]:
        rows, columns = _rows_and_columns(program, sizes)
        vectors, usual = ceil_div(columns, program.lanes), min(GpuLoops._GROUP, target.threads)
        if program.along_reduced:
            to_fill = min(ceil_div(target.parallelism, rows), vectors)
            wanted = max(ceil_div(columns, RESIDENT_ELEMENTS), to_fill)
            x = min(next_power_of_two(wanted), target.threads)
            abreast: tuple[int, ...] = ()
            if program.reduced > 1:
                abreast = (min(next_power_of_two(vectors), target.threads, max(x, 32)),)
                layers = min(sizes[program.kept], max(target.parallelism // (rows * x), 32 // x, 1))
                x = min(abreast[0] * next_power_of_two(layers), target.threads)
            y = max(usual // x, 1)
            if program.kept == 1:
                return Geometry(ceil_div(rows, y), x, y), (x, y, rows, 1, *abreast)
            last, across = sizes[program.kept - 1], min(y, _TILE_WIDTH)
            bands, tiles = ceil_div(rows // last, y // across), ceil_div(last, across)
            turns = min(max(bands * tiles * x * y // (8 * target.parallelism), 1), tiles)
            stretches = ceil_div(tiles, turns)
            # The threads that the cache serves at once share their place along the last axis.
            together = min(max(_SERVED_AT_ONCE // x, 1), y // across)
            numbers = (
                x,
                across,
                rows // last,
                stretches,
                *abreast,
                y // across,
                turns * across,
                together,
            )
            return Geometry(bands * stretches, x, y), numbers
        if program.reduced and rows * vectors < target.parallelism:
            usual = 64  # Few threads with long loops: spread them over more of the device.
        stretches = ceil_div(vectors, usual)
        x = vectors if vectors <= 32 else ceil_div(vectors, 32 * stretches) * 32
        y = max(usual // x, 1)
        return Geometry(ceil_div(rows, y) * stretches, x, y), (x, y, rows, stretches)

    def kept(self) -> Iterator[Evaluator]:
        band, part = _divmod(self.group, self.stretches)
        if self.program.along_reduced:
            yield from self._tiled_rows(band, part)
            return
        row = band * self.height + self.y
        first = part * self.width * self.program.lanes + self._own_offset()
        with self.builder.when((row < self.rows) & (first < self.columns)):
            yield self._row(row, self.program.kept - 1).at(span=self._span(first))

    def _tiled_rows(self, band: Value, part: Value) -> Iterator[Evaluator]:
        """A group's rows are a tile of the last kept axis by the others, which moves along the
        last, so that a broadcast operand is shared. Spare threads repeat a row, since every thread
        must reach each barrier."""
        axis = self.program.kept - 1
        size = self.sizes[axis]
        if axis == 0:
            yield self.outer.at([(0, (band * self.height + self.y).at_most(size - 1))])
            return
        down, stretch, together = (self._parameter() for _ in range(3))
        rest, nearest = _divmod(self.y, together)
        further, beside = _divmod(rest, self.height)
        ahead = further * together + nearest
        outer, start = self._row((band * down + ahead).at_most(self.rows - 1), axis), part * stretch
        held = self._resident_points(outer)
        for point in held:  # Compilers don't move a load across the loop's barriers.
            point.prepare(_loads_without(self.program, axis))
        with self.builder.loop(start, (start + stretch).at_most(size), self.height) as first:
            position = [(axis, (first + beside).at_most(size - 1))]
            self._points = [point.at(position) for point in held]
            yield outer.at(position)

    def _along_row(self, row: Evaluator) -> Iterator[Evaluator]:
        if self.program.resident:
            self._points = self._points or self._resident_points(row)
            for point in self._points:
                point.known |= row.known
                yield point
            return
        step = self._abreast * self.program.lanes
        with self.builder.loop(self._own_offset(), self.columns, step, unroll=4) as first:
            yield row.at(span=self._span(first))

    def _resident_points(self, row: Evaluator) -> list[Evaluator]:
        spans = self._resident_spans() if self.program.resident else ()
        return [row.at(span=span) for span in spans]

    def _resident_spans(self) -> Iterator[Span]:
        lanes = self.program.lanes
        step = self._abreast * lanes
        for part in range(RESIDENT_ELEMENTS // lanes):
            first = self._own_offset() + step * part
            if self.program.aligned:  # Past the end, the last run is read again, and ignored.
                yield Span(first.at_most(self.columns - lanes), lanes, None, first < self.columns)
            else:
                yield self._span(first)

    def _share(self, axis: int) -> tuple[Operand, Operand]:
        if self.program.along_reduced and axis == self.program.kept:
            return self._layer, self.width / self._abreast
        return 0, 1

    def _own_offset(self) -> Value:
        return self._column * self.program.lanes if self.program.aligned else self._column

    def _span(self, first: Value) -> Span:
        """Aligned lanes are one wide access. Otherwise neighbouring threads take neighbours."""
        lanes = self.program.lanes
        if self.program.aligned or lanes == 1:
            return Span(first, lanes)
        inside = self.builder.ramp(first.dtype, lanes) * self._abreast + first < self.columns
        return Span(first, lanes, self._abreast, inside)

    def once_per_row(self) -> Iterator[None]:
        with self.builder.when(self.x.eq(0)):
            yield

    def across_threads(self, combine: str, value: Value) -> Value:
        builder, subgroup, join = self.builder, self.builder.target.subgroup, COMBINERS[combine]
        total = builder.variable(value)
        carrier = dtypes.int32 if value.dtype.itemsize < 4 else value.dtype
        for distance in (1 << bit for bit in range(subgroup.bit_length() - 1)):
            with builder.when(self.width > distance):
                other = builder.emit("shuffle", carrier, total.get().to(carrier), attr=distance)
                total.set(join(total.get(), other.to(value.dtype)))
        # Totals take turns with shared memory, since a kernel may have any number of them.
        used = [each for each in builder.kernel.shared if each.dtype is carrier]
        shared = used[0] if used else builder.shared(carrier, builder.target.threads)
        start = self.y * self.width
        with builder.when(self.width > subgroup):
            if used or self.program.kept > 1:  # Then it is in a loop over tiles.
                builder.do("barrier")
            builder.store(shared, start + self.x, total.get().to(carrier))
            builder.do("barrier")
            spacing = self.x.like(subgroup)
            if subgroup == 1:  # Without shuffles, every 16th thread first totals its neighbours.
                spacing = self.width.at_most(16)
                with builder.when((self.x & 15).eq(0)):
                    self._total_shared(total, join, shared, start + self.x, spacing, 1)
                    builder.store(shared, start + self.x, total.get().to(carrier))
                builder.do("barrier")
            self._total_shared(total, join, shared, start, self.width, spacing)
        return total.get()

    def _total_shared(
        self, total: Variable, join: Join, shared: Buffer, start: Value, count: Value, step: Operand
    ) -> None:
        dtype = total.get().dtype
        total.set(self.builder.load(shared, start).to(dtype))
        with self.builder.loop(step, count, step) as offset:
            total.set(join(total.get(), self.builder.load(shared, start + offset).to(dtype)))


def _loads_without(program: Program, axis: int) -> list[int]:
    """The loads that depend neither on an axis nor on a total."""
    free: list[bool] = []
    for op, _, args, attr in program.expressions:
        is_bound = op == "reduce" or (op == "axis" and attr == axis)
        free.append(not is_bound and all(free[arg] for arg in args))
    return [i for i, each in enumerate(program.expressions) if each.op == "load" and free[i]]


def loops_for(target: Target) -> type[Loops]:
    return GpuLoops if target.is_gpu else CpuLoops
