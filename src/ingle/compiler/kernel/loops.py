"""How a program's loops are mapped to groups, threads and lanes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ingle.compiler.kernel.builder import Operand, Register
from ingle.compiler.kernel.evaluator import Evaluator
from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.kernel.target import Target

Grid: TypeAlias = tuple[Geometry, tuple[int, ...]]
"""A launch, and the integer arguments that the loops add to the program's."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def rows_and_columns(program: LoopProgram, sizes: Sequence[int]) -> tuple[int, int]:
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
    def geometry(program: LoopProgram, sizes: Sequence[int], target: Target) -> Grid:
        """How to launch the program for these axis sizes."""

    @abstractmethod
    def kept(self) -> Iterator[Evaluator]:
        """This thread's positions along the kept axes."""

    @abstractmethod
    def _row_vectors(self, row: Evaluator) -> Iterator[Evaluator]:
        """This thread's positions along the last reduced axis, where vectors run along it."""

    def across_threads(self, combine: str, value: Register) -> Register:
        """Reduce `value` over the threads that share a row, and give each the result."""
        return value

    def once_per_row(self) -> Iterator[None]:
        """Open a block that only one of a row's threads runs."""
        yield

    def reduced(self, row: Evaluator) -> Iterator[Evaluator]:
        """This thread's positions along the reduced axes."""
        program = self.program
        axes = range(program.kept, program.kept + program.reduced - program.along_reduced)
        for inner in self._nested(row, axes):
            yield from self._row_vectors(inner) if program.along_reduced else (inner,)

    def _nested(self, outer: Evaluator, axes: Sequence[int]) -> Iterator[Evaluator]:
        if not axes:
            yield outer
            return
        innermost = len(axes) == 1 and not self.program.along_reduced
        start, step = self._start_and_step(axes[0])
        with self.builder.loop(start, self.sizes[axes[0]], step, 4 if innermost else 1) as position:
            yield from self._nested(outer.at([(axes[0], position)]), axes[1:])

    def _start_and_step(self, axis: int) -> tuple[Operand, Operand]:
        """This thread's start and step along a reduced axis that vectors don't run along."""
        return 0, 1

    def _parameter(self) -> Register:
        return self.builder.parameter(self.program.index_dtype)

    def _row(self, row: Register, count: int) -> Evaluator:
        """The evaluator at row-major position `row` among the first `count` kept axes."""
        positions = []
        for axis in range(count - 1, 0, -1):
            row, position = divide(row, self.sizes[axis])
            positions.append((axis, position))
        return self.outer.at([*positions, (0, row)] if count else [])


def divide(a: Register, b: Register) -> tuple[Register, Register]:
    quotient = (a.unsigned() / b.unsigned()).bitcast(a.dtype)
    return quotient, a - quotient * b
