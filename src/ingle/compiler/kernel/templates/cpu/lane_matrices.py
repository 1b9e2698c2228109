"""Factorizations of a batch of small matrices, with a matrix in each lane of the vectors.

A group transposes its matrices onto the stack, so that one vector has the same element of each.
Every kernel's first parameter is the count of matrices. Spare lanes repeat the last.
"""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.builder import Builder, Register, Variable
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of, parameters, transposed
from ingle.core.dtypes import DType, bool_, int64

MOST_ELEMENTS = 1024
"""In one matrix."""


class _Batch:
    """A group's matrices of one operand. Its keys are a row and a column."""

    def __init__(self, group: _Group, rows: Register, columns: Register) -> None:
        self.group, self.rows, self.columns = group, rows, columns
        self.memory = group.builder.shared(group.dtype, MOST_ELEMENTS * group.lanes)

    def _position(self, key: tuple[Register, Register]) -> Register:
        return (key[0] * self.columns + key[1]) * self.group.lanes

    def __getitem__(self, key: tuple[Register, Register]) -> Register:
        return self.group.builder.load(self.memory, self._position(key), lanes=self.group.lanes)

    def __setitem__(self, key: tuple[Register, Register], value: Register) -> None:
        self.group.builder.store(self.memory, self._position(key), value)

    def load(self, source: Buffer) -> _Batch:
        builder, lanes, size = self.group.builder, self.group.lanes, self.rows * self.columns
        starts = [(self.group.first + i).at_most(self.group.count - 1) * size for i in range(lanes)]
        with builder.loop(0, size, lanes) as at:
            for (mask,) in edge_masks(size - at, lanes):
                rows = [builder.load(source, start + at, mask, lanes) for start in starts]
                for i, value in enumerate(transposed(rows)):
                    builder.store(self.memory, (at + i) * lanes, value)
        return self

    def store(self, result: Buffer) -> None:
        group, size = self.group, self.rows * self.columns
        builder, lanes = group.builder, group.lanes
        with builder.loop(0, size, lanes) as at:
            square = [
                builder.load(self.memory, (at + i) * lanes, lanes=lanes) for i in range(lanes)
            ]
            for i, value in enumerate(transposed(square)):
                builder.store(self.memory, (at + i) * lanes, value)
            for (mask,) in edge_masks(size - at, lanes):
                with builder.loop(0, (group.count - group.first).at_most(lanes)) as own:
                    value = builder.load(self.memory, (at + own) * lanes, lanes=lanes)
                    builder.store(result, (group.first + own) * size + at, value, mask)


class _Group:
    def __init__(self, name: str, dtype: DType, target: Target) -> None:
        self.builder, self.dtype, self.lanes = Builder(name, target), dtype, lanes_of(dtype, target)
        self.count = self.builder.parameter(int64)
        self.first = self.builder.place("group", int64) * self.lanes

    def operand(self, rows: Register, columns: Register) -> _Batch:
        return _Batch(self, rows, columns).load(self.builder.buffer(self.dtype))

    def result(self, batch: _Batch) -> None:
        batch.store(self.builder.buffer(self.dtype, writable=True))

    def one_each(self, value: Register) -> None:
        """A result with one number for each matrix."""
        result = self.builder.buffer(self.dtype, writable=True)
        for (mask,) in edge_masks(self.count - self.first, self.lanes):
            self.builder.store(result, self.first, value.to(self.dtype), mask)

    def flag(self) -> Variable:
        return self.builder.variable(self.builder.constant(False, bool_), self.lanes)


def _eliminate(
    group: _Group, a: _Batch, swapped: Sequence[_Batch], b: _Batch | None = None
) -> tuple[Register, Register]:
    """LU with partial pivoting, applied to `b` too. Whether the swaps are odd, or a pivot 0."""
    builder, is_odd, is_singular = group.builder, group.flag(), group.flag()
    with builder.loop(0, a.rows.at_most(a.columns)) as step:
        best = builder.variable(step.to(group.dtype), group.lanes)
        greatest = builder.variable(a[step, step].math("fabs"), group.lanes)
        with builder.loop(step + 1, a.rows) as row:
            size = a[row, step].math("fabs")
            wins = (size > greatest.get()) | size.ne(size)
            best.set(wins.select(row.to(group.dtype), best.get()))
            greatest.set(wins.select(size, greatest.get()))
        is_odd.set(is_odd.get() ^ best.get().ne(step.to(group.dtype)))
        # Each lane swaps with a row of its own, so every row takes part under a mask.
        with builder.loop(step + 1, a.rows) as row:
            swaps = best.get().eq(row.to(group.dtype))
            for block in (a, *swapped):
                with builder.loop(0, block.columns) as column:
                    upper, lower = block[step, column], block[row, column]
                    block[step, column] = swaps.select(lower, upper)
                    block[row, column] = swaps.select(upper, lower)
        pivot = a[step, step]
        is_singular.set(is_singular.get() | pivot.eq(0))
        with builder.loop(step + 1, a.rows) as row:
            a[row, step] = factor = a[row, step] / pivot.eq(0).select(1, pivot)
            _subtract(a, row, factor, step, step + 1)
            if b:
                _subtract(b, row, factor, step, step.like(0))
    return is_odd.get(), is_singular.get()


def _subtract(x: _Batch, row: Register, factor: Register, other: Register, start: Register) -> None:
    with x.group.builder.loop(start, x.columns) as column:
        x[row, column] = (-factor).fma(x[other, column], x[row, column])


def _substitute(a: _Batch, b: _Batch, is_upper: Register, is_unit: Register) -> None:
    builder = a.group.builder
    with builder.loop(0, a.rows) as step:
        row = is_upper.select(a.rows - 1 - step, step)
        first = is_upper.select(row + 1, 0)
        with builder.loop(first, first + step) as known:
            _subtract(b, row, a[row, known], known, step.like(0))
        with builder.when(~is_unit), builder.loop(0, b.columns) as column:
            b[row, column] = b[row, column] / a[row, row]


def lu_kernel(dtype: DType, target: Target) -> Kernel:
    """Gives both factors, the rows' order as floats, and the sign of that permutation."""
    group = _Group("lu", dtype, target)
    rows, columns = parameters(group.builder, 2)
    a, order = group.operand(rows, columns), _Batch(group, rows, rows.like(1))
    with group.builder.loop(0, rows) as row:
        order[row, row.like(0)] = group.builder.spread(row.to(dtype), group.lanes)
    is_odd, _ = _eliminate(group, a, [order])
    group.result(a)
    group.result(order)
    group.one_each(is_odd.select(group.builder.constant(-1, dtype), 1))
    return group.builder.kernel


def solve_kernel(dtype: DType, target: Target) -> Kernel:
    """Gives the solutions, and 1 for each singular matrix."""
    group = _Group("solve", dtype, target)
    side, columns = parameters(group.builder, 2)
    a, b = group.operand(side, side), group.operand(side, columns)
    _, is_singular = _eliminate(group, a, [b], b)
    _substitute(a, b, *(group.builder.constant(each, bool_) for each in (True, False)))
    group.result(b)
    group.one_each(is_singular)
    return group.builder.kernel


def solve_triangular_kernel(dtype: DType, target: Target) -> Kernel:
    """Its last parameters say whether the matrices are upper, and have a diagonal of 1."""
    group = _Group("solve_triangular", dtype, target)
    side, columns, is_upper, is_unit = parameters(group.builder, 4)
    a, b = group.operand(side, side), group.operand(side, columns)
    _substitute(a, b, is_upper.ne(0), is_unit.ne(0))
    group.result(b)
    return group.builder.kernel


def cholesky_kernel(dtype: DType, target: Target) -> Kernel:
    """Gives the lower factors, and 1 for each matrix that isn't positive definite."""
    group = _Group("cholesky", dtype, target)
    builder, has_failed, (side,) = group.builder, group.flag(), parameters(group.builder, 1)
    a = group.operand(side, side)
    with builder.loop(0, side) as step:
        has_failed.set(has_failed.get() | (a[step, step] <= 0))
        a[step, step] = root = a[step, step].math("sqrt")
        with builder.loop(step + 1, side) as row:
            a[row, step] = factor = a[row, step] / root
            a[step, row] = builder.spread(root.like(0), group.lanes)
            with builder.loop(step + 1, row + 1) as column:
                a[row, column] = (-factor).fma(a[column, step], a[row, column])
    group.result(a)
    group.one_each(has_failed.get())
    return builder.kernel
