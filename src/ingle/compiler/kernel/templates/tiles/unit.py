"""What every way of multiplying tiles has in common.

A group holds some rows of one matrix, and streams the rows of others past them, `depth` at a time.
Each thread has some of a product's rows and columns, so a tile is a list over the thread's columns
of vectors over its rows.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.kernel.builder import Builder, Operand, Register, Variable
from ingle.compiler.kernel.halves import to_memory
from ingle.compiler.kernel.ir import Buffer
from ingle.core.dtypes import DType, float32, int32

Tile: TypeAlias = list[Register]
Combine: TypeAlias = Callable[[Register, Register], Register]


class Tiling(NamedTuple):
    kind: str
    rows: int
    depth: int
    lanes: int = 2
    """How many rows a thread has."""
    across: int = 4
    """How many threads share a row."""
    stages: int = 1
    """How many steps of a stream are in shared memory at once."""
    resident: int = 1
    """See `Kernel`."""
    slice: int = 0
    """For the "sliced" kind, how many columns of a stream are in shared memory at once."""

    @property
    def threads(self) -> int:
        return self.rows // self.lanes * self.across


class Matrix(NamedTuple):
    """Contiguous rows in a buffer. On a GPU, each starts on a multiple of 16 bytes."""

    buffer: Buffer
    dtype: DType
    width: int
    """A multiple of 16 bytes, and of 8 elements if it is multiplied."""
    start: Callable[[Register], Register]
    """From a row's number to its first element's."""
    height: Register


class Panel(NamedTuple):
    """Rows of a matrix in shared memory."""

    buffer: Buffer
    dtype: DType
    width: int
    pitch: int
    start: Register


class Unit(ABC):
    run: int
    """How many neighbouring columns of `sums` a thread has."""

    def __init__(self, builder: Builder, tiling: Tiling) -> None:
        self.builder, self.tiling = builder, tiling
        builder.kernel.threads, builder.kernel.resident = tiling.threads, tiling.resident
        self.zero = builder.constant(0, int32)
        self.thread = (builder.place("x", int32) & 1023) if builder.target.is_gpu else self.zero
        self.seat = self.thread & (tiling.across - 1)
        """This thread's place among those that share its rows."""
        self.rows = self._own_rows()
        self._scratch: dict[Any, Buffer] = {}

    @abstractmethod
    def _own_rows(self) -> Register: ...

    @abstractmethod
    def columns(self) -> list[Register]:
        """This thread's columns of `dots`."""

    @abstractmethod
    def hold(self, matrix: Matrix, first: Register) -> Panel:
        """The group's rows, from `first`, for the next `stream`. Spare ones hold anything."""

    @abstractmethod
    def stream(
        self, first: Register, last: Register, matrices: Sequence[Matrix]
    ) -> contextlib.AbstractContextManager[tuple[Register, list[Panel]]]:
        """A loop that gives each step's first row, and its panels. Rows from `last` are zeros."""

    @abstractmethod
    def dots(self, held: Panel, streamed: Panel) -> Tile:
        """`held @ streamed.T`."""

    @abstractmethod
    def accumulate(
        self, sums: Any, weights: Tile, streamed: Panel, decay: Register | None = None
    ) -> None:
        """`sums = sums * decay + weights @ streamed`, where `weights` is laid out as `dots`."""

    def sums(self, width: int) -> Any:
        """Zeros for `accumulate`."""
        zero, span = self.builder.constant(0, float32), self.run * self.tiling.across
        slots = -(-width // span) * self.run
        return [self.builder.variable(zero, self.tiling.lanes) for _ in range(slots)]

    def store(self, sums: Any, factor: Operand, matrix: Matrix, first: Register) -> None:
        """Write `sums * factor` to the rows from `first` that the matrix has."""
        builder, run = self.builder, self.run
        cells = [(each.get() * factor).split() for each in sums]
        for lane, row in enumerate((self.rows + first).split()):
            with builder.when(row < matrix.height):
                start = matrix.start(row) + self.seat * run
                for slot in range(0, len(cells), run):
                    column = slot * self.tiling.across
                    is_whole = column + run * self.tiling.across <= matrix.width
                    inside = None if is_whole else self.seat * run < matrix.width - column
                    values = builder.join([each[lane] for each in cells[slot : slot + run]])
                    builder.store(
                        matrix.buffer, start + column, to_memory(values, matrix.dtype), inside
                    )

    def across(self, value: Register, combine: Combine) -> Register:
        """A float32 for each row, combined over the threads that share the row."""
        builder, tiling = self.builder, self.tiling
        if tiling.across <= builder.target.subgroup:
            for bit in range(tiling.across.bit_length() - 1):
                value = combine(value, builder.emit("shuffle", float32, value, attr=1 << bit))
            return value
        parts = self.scratch("across", float32, tiling.threads * tiling.lanes)
        builder.do("barrier")
        builder.store(parts, self.thread * tiling.lanes, value)
        builder.do("barrier")
        start = (self.thread - self.seat) * tiling.lanes
        total = builder.load(parts, start, lanes=tiling.lanes)
        for seat in range(1, tiling.across):
            part = builder.load(parts, start + seat * tiling.lanes, lanes=tiling.lanes)
            total = combine(total, part)
        return total

    def greatest(self, values: Sequence[Register]) -> list[Register]:
        """The maximum of each int32 over all its lanes, in all the group's threads."""
        builder, own = self.builder, [_greatest_lane(each) for each in values]
        if not builder.target.is_gpu:
            return own
        found, final = (builder.shared(int32, len(own)) for _ in range(2))
        slots = [builder.constant(slot, int32) for slot in range(len(own))]
        is_first = self.thread.eq(0)
        for slot, value in zip(slots, own, strict=True):
            builder.store(found, slot, value, is_first)
        builder.do("barrier")
        for slot, value in zip(slots, own, strict=True):
            builder.store(found, slot, value, combine="max")
        builder.do("barrier")
        for slot in slots:  # WGSL's uniform load can't read an atomic.
            builder.store(final, slot, builder.load(found, slot), is_first)
        builder.do("barrier")
        return [builder.emit("uniform", int32, slot, attr=final) for slot in slots]

    def scratch(self, name: Any, dtype: DType, size: int) -> Buffer:
        """Shared memory, which later askers of the same name get too."""
        if name not in self._scratch:
            self._scratch[name] = self.builder.shared(dtype, size)
        return self._scratch[name]

    @contextlib.contextmanager
    def share_of(self, count: int) -> Iterator[Register]:
        """A loop over this thread's share of the numbers below `count`."""
        builder, threads = self.builder, self.tiling.threads
        rounds = -(-count // threads)
        unroll = min(rounds, 8) if builder.target.is_gpu else 1
        with builder.loop(0, builder.constant(rounds, int32), unroll=unroll) as turn:
            number = turn * threads + self.thread
            with builder.when(number < count) if count % threads else contextlib.nullcontext():
                yield number


def _greatest_lane(value: Register) -> Register:
    while (half := value.lanes // 2) > 0:
        value = value.part(0, half).at_least(value.part(half, half))
    return value


def variables(values: Sequence[Register], lanes: int) -> list[Variable]:
    return [value.builder.variable(value, lanes) for value in values]


def split_number(number: Register, divisor: int) -> tuple[Register, Register]:
    """The quotient and remainder of a number that isn't negative."""
    quotient = (number.unsigned() / divisor).bitcast(int32) if divisor > 1 else number
    return quotient, number - quotient * divisor
