"""Gives each matrix a team of threads, and room in its group's shared memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Operand, Register
from ingle.compiler.kernel.ir import Buffer, Geometry
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, int32

LARGEST_SIDE = 64
_GROUP = 128
_MOST_BYTES = 48 << 10


class Teams(NamedTuple):
    """A team has `side` threads, and holds two square matrices and three vectors of that size."""

    dtype: DType
    side: int
    index_dtype: DType

    @classmethod
    def of(cls, dtype: DType, side: int, index_dtype: DType = int32) -> Teams:
        return cls(dtype, max(next_power_of_two(side), 4), index_dtype)

    def per_group(self, target: Target) -> int:
        """0 if the matrices are too large."""
        cells = 2 * (self.side * (self.side + 1) + 1) + 3 * self.side
        room = (min(target.shared_bytes, _MOST_BYTES) - 64) // (cells * self.dtype.itemsize)
        return min(room, _GROUP // self.side) if self.side <= LARGEST_SIDE else 0

    def geometry(self, count: int, target: Target) -> Geometry:
        teams = self.per_group(target)
        return Geometry(ceil_div(count, teams), teams * self.side)


class Shared:
    """A team's matrix, or with one column, its vector."""

    def __init__(self, team: Team, dtype: DType, columns: int) -> None:
        side = team.teams.side
        self._builder, self._pitch = team.builder, columns | 1
        size = side * self._pitch + (columns > 1)  # Odd sizes keep threads in separate banks.
        self._buffer = team.builder.shared(dtype, size * team.per_group)
        self._start = team.place * size

    def _position(self, key: Register | tuple[Register, Register]) -> Register:
        return self._start + (key[0] * self._pitch + key[1] if isinstance(key, tuple) else key)

    def __getitem__(self, key: Register | tuple[Register, Register]) -> Register:
        return self._builder.load(self._buffer, self._position(key))

    def __setitem__(self, key: Register | tuple[Register, Register], value: Register) -> None:
        self._builder.store(self._buffer, self._position(key), value)


class Team:
    """Declares the first parameter, the count of teams. Spare ones repeat the last one's work."""

    def __init__(self, name: str, teams: Teams, target: Target) -> None:
        self.builder = builder = Builder(name, target)
        self.teams, self.per_group = teams, teams.per_group(target)
        builder.kernel.threads = self.per_group * teams.side
        count, x = builder.parameter(teams.index_dtype), builder.place("x", int32)
        self.place, self.lane = x / teams.side, x & (teams.side - 1)
        group = builder.place("group", count.dtype)
        number = group * self.per_group + self.place.to(count.dtype)
        self.exists, self.number = number < count, number.at_most(count - 1)

    def size(self) -> Register:
        return self.builder.parameter(int32)

    def matrix(self) -> Shared:
        return Shared(self, self.teams.dtype, self.teams.side)

    def vector(self, dtype: DType | None = None) -> Shared:
        return Shared(self, dtype or self.teams.dtype, 1)

    def buffer(self, writable: bool = False) -> Buffer:
        return self.builder.buffer(self.teams.dtype, writable)

    def number_of(self, value: float) -> Register:
        return self.builder.constant(value, self.teams.dtype)

    def barrier(self) -> None:
        self.builder.do("barrier")

    def each(self, start: Operand, stop: Register) -> contextlib.AbstractContextManager[Register]:
        return self.builder.loop(start, stop, unroll=4)

    @contextlib.contextmanager
    def lanes(self, start: Operand, stop: Register) -> Iterator[Register]:
        """Opens a block for the threads of some columns, or rows."""
        with self.builder.when((self.lane >= start) & (self.lane < stop)):
            yield self.lane

    def position(
        self, shape: tuple[Register, Register], row: Register, column: Register
    ) -> Register:
        """In a batch of dense matrices."""
        rows, columns, row, column = (each.to(self.number.dtype) for each in (*shape, row, column))
        return (self.number * rows + row) * columns + column

    def fill(
        self,
        matrix: Shared,
        shape: tuple[Register, Register],
        element: Callable[[Register, Register], Register],
    ) -> None:
        with self.lanes(0, shape[1]) as column, self.each(0, shape[0]) as row:
            matrix[row, column] = element(row, column)

    def load(self, source: Buffer, shape: tuple[Register, Register]) -> Shared:
        matrix = self.matrix()
        self.fill(matrix, shape, lambda *at: self.builder.load(source, self.position(shape, *at)))
        return matrix

    def identity(self, side: Register) -> Shared:
        matrix = self.matrix()
        self.fill(matrix, (side, side), lambda row, column: row.eq(column).to(self.teams.dtype))
        return matrix

    def store(
        self,
        result: Buffer,
        shape: tuple[Register, Register],
        element: Callable[[Register, Register], Register],
    ) -> None:
        with self.lanes(0, shape[1]) as column, self.each(0, shape[0]) as row:
            position = self.position(shape, row, column)
            self.builder.store(result, position, element(row, column), self.exists)

    def store_one(self, result: Buffer, value: Register) -> None:
        self.builder.store(result, self.number, value, self.exists & self.lane.eq(0))


def magnitude_bits(value: Register) -> Register:
    """An integer that is ordered as the magnitude is, with NaN as the greatest."""
    return value.unsigned() & ((1 << (value.dtype.bits - 1)) - 1)
