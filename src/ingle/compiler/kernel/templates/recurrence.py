"""Recurrent layers, forward and backward: all of a step but its product, or a whole sequence.

A step's parameters: its position, whether it is the first to run, the batch, and the hidden size.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Buffer, Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import LINE_BYTES, Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of
from ingle.core.dtypes import DType, accumulator
from ingle.functions.neural.recurrence import CELLS, SAVED, Activations

MOST_UNITS = 256
"""The hidden size up to which a group can take a whole sequence, with a thread for each unit."""
_THREADS = 128
_UNROLL = 8
_OPERATIONS = 100

_ON_REGISTERS = Activations(
    lambda x: 1 / (1 + transcendental.function("exp", -x)),
    lambda x: transcendental.function("tanh", x),
)


class Stepping(NamedTuple):
    cell: str
    dtype: DType
    index_dtype: DType
    saves: bool = False


def step_geometry(batch: int, size: int, target: Target) -> Geometry:
    if target.is_gpu:
        return Geometry(ceil_div(batch * size, _THREADS), _THREADS)
    return Geometry(batch, work=batch * size * _OPERATIONS)


class _Place(NamedTuple):
    """Some neighbouring hidden units of one sequence."""

    dtype: DType
    row: Register
    row_of_step: Register
    column: Register
    size: Register
    lanes: int
    mask: Mask

    def _places(self, buffer: Buffer, row: Register, parts: int) -> list[Register]:
        places = [(row * parts + i) * self.size + self.column for i in range(parts)]
        if row is self.row_of_step and not row.builder.target.is_gpu:  # It isn't in the cache.
            lines = range(0, self.lanes, LINE_BYTES // self.dtype.itemsize)
            for at, line in itertools.product(places, lines):
                row.builder.prefetch(buffer, at + self.size * (2 * parts) + line)
        return places

    def read(self, buffer: Buffer, row: Register, parts: int = 1) -> list[Register]:
        places = self._places(buffer, row, parts)
        loaded = (row.builder.load(buffer, at, self.mask, self.lanes) for at in places)
        return [from_memory(each, self.dtype) for each in loaded]

    def write(self, buffer: Buffer, row: Register, values: Sequence[Register]) -> None:
        for at, value in zip(self._places(buffer, row, len(values)), values, strict=True):
            row.builder.store(buffer, at, to_memory(value, self.dtype), self.mask)


def _places(builder: Builder, stepping: Stepping) -> Iterator[tuple[_Place, Register]]:
    """This thread's places, each with whether the step is the first."""
    index, dtype = stepping.index_dtype, stepping.dtype
    step, is_first, batch, size = (builder.parameter(index) for _ in range(4))
    if builder.target.is_gpu:
        row, column = divide(builder.global_thread(_THREADS, index), size)
        with builder.when(row < batch):
            yield _Place(dtype, row, step * batch + row, column, size, 1, None), is_first.ne(0)
        return
    # Two registers at a time, since the activations are long chains of dependent instructions.
    row, lanes = builder.place("group", index), 2 * lanes_of(dtype, builder.target)
    with builder.loop(0, size, lanes) as column:
        for (mask,) in edge_masks(size - column, lanes):
            yield _Place(dtype, row, step * batch + row, column, size, lanes, mask), is_first.ne(0)


def _buffers(builder: Builder, dtype: DType, read: int, written: int) -> list[Buffer]:
    return [builder.buffer(memory_dtype(dtype), i >= read) for i in range(read + written)]


def forward_step(stepping: Stepping, target: Target) -> Kernel:
    """It leaves the hidden state in `operand` too, for the next product."""
    builder, cell = Builder(f"{stepping.cell}_step", target), CELLS[stepping.cell]
    buffers = _buffers(builder, stepping.dtype, 3, 3 + stepping.saves)
    product, from_inputs, bias, operand, hiddens, carry, *saved = buffers
    for at, _ in _places(builder, stepping):
        biases = at.read(bias, at.row.like(0), cell.gates)
        recalled = zip(at.read(product, at.row, cell.gates), biases, strict=True)
        projections = at.read(from_inputs, at.row_of_step, cell.gates), [a + b for a, b in recalled]
        hidden, new, kept = cell.forward(_ON_REGISTERS, *projections, *at.read(carry, at.row))
        at.write(operand, at.row, [hidden])
        at.write(hiddens, at.row_of_step, [hidden])
        at.write(carry, at.row, [new])
        for buffer in saved:
            at.write(buffer, at.row_of_step, kept)
    return builder.kernel


def backward_step(stepping: Stepping, target: Target) -> Kernel:
    """It leaves the gradient of `from_hidden` in `operand` too, for the next product."""
    builder, cell = Builder(f"{stepping.cell}_step_backward", target), CELLS[stepping.cell]
    buffers = _buffers(builder, stepping.dtype, 3, 2 + cell.projections)
    product, g, saved, operand, carry, *results = buffers
    for at, is_first in _places(builder, stepping):
        (recalled,), (given,) = at.read(product, at.row), at.read(g, at.row_of_step)
        kept, g_hidden = at.read(saved, at.row_of_step, SAVED), is_first.select(0, recalled) + given
        *projections, new = cell.backward(_ON_REGISTERS, kept, g_hidden, *at.read(carry, at.row))
        at.write(operand, at.row, projections[1])
        at.write(carry, at.row, [new])
        for buffer, gates in zip(results, projections, strict=False):
            at.write(buffer, at.row_of_step, gates)
    return builder.kernel


class _Sequence:
    """One group's sequence. Its parameters are the steps, whether they descend, the batch and size.

    Steps take turns with two vectors in shared memory, so one barrier a step is enough.
    """

    def __init__(self, builder: Builder, stepping: Stepping) -> None:
        self._builder, self._dtype, index = builder, stepping.dtype, stepping.index_dtype
        parameters = (builder.parameter(index) for _ in range(4))
        self.count, self._descends, self._batch, self.size = parameters
        self._row, self._gates = builder.place("group", index), CELLS[stepping.cell].gates
        self._vectors = builder.shared(accumulator(self._dtype), 2 * self._gates * MOST_UNITS)

    def places(self, turn: Register) -> Iterator[_Place]:
        builder, row, size = self._builder, self._row, self.size
        row_of_step = self._descends.ne(0).select(self.count - 1 - turn, turn) * self._batch + row
        if builder.target.is_gpu:
            builder.do("barrier")
            column = builder.place("x", size.dtype)
            with builder.when(column < size):
                yield _Place(self._dtype, row, row_of_step, column, size, 1, None)
            return
        lanes = 2 * lanes_of(self._dtype, builder.target)
        with builder.loop(0, size, lanes) as column:
            for (mask,) in edge_masks(size - column, lanes):
                yield _Place(self._dtype, row, row_of_step, column, size, lanes, mask)

    def _start(self, turn: Register, part: int) -> Register:
        return ((turn & 1) * self._gates + part) * MOST_UNITS

    def share(self, at: _Place, turn: Register, parts: Sequence[Register]) -> None:
        for part, value in enumerate(parts):
            self._builder.store(self._vectors, self._start(turn, part) + at.column, value, at.mask)

    def products(
        self, at: _Place, turn: Register, weight: Buffer, is_forward: bool
    ) -> list[Register]:
        """For each gate, what was shared for this turn times the weight's rows."""
        builder, gates = self._builder, range(self._gates)
        zero = builder.constant(0, self._vectors.dtype)
        totals = [builder.variable(zero, at.lanes) for _ in gates]
        with builder.loop(0, self.size, unroll=_UNROLL if builder.target.is_gpu else 1) as unit:
            for gate, total in zip(gates, totals, strict=True):
                row = unit * self._gates + gate if is_forward else gate * self.size + unit
                factor = builder.load(
                    self._vectors, self._start(turn, 0 if is_forward else gate) + unit
                )
                total.set(at.read(weight, row)[0].fma(factor, total.get()))
        return [total.get() for total in totals]


def forward_sequence(stepping: Stepping, target: Target) -> Kernel:
    """The weight is transposed."""
    builder, cell = Builder(stepping.cell, target), CELLS[stepping.cell]
    buffers = _buffers(builder, stepping.dtype, 5, 2 + stepping.saves)
    from_inputs, weight, bias, first_hidden, first_carry, hiddens, carry, *saved = buffers
    sequence = _Sequence(builder, stepping)
    zero = sequence.count.like(0)
    for at in sequence.places(zero):
        sequence.share(at, zero, at.read(first_hidden, at.row))
        at.write(carry, at.row, at.read(first_carry, at.row))
    with builder.loop(0, sequence.count) as turn:
        for at in sequence.places(turn):
            given, (old,) = at.read(from_inputs, at.row_of_step, cell.gates), at.read(carry, at.row)
            products = sequence.products(at, turn, weight, is_forward=True)
            recalled = [*map(operator.add, products, at.read(bias, zero, cell.gates))]
            hidden, new, kept = cell.forward(_ON_REGISTERS, given, recalled, old)
            sequence.share(at, turn + 1, [hidden])
            at.write(hiddens, at.row_of_step, [hidden])
            at.write(carry, at.row, [new])
            for buffer in saved:
                at.write(buffer, at.row_of_step, kept)
    return builder.kernel


def backward_sequence(stepping: Stepping, target: Target) -> Kernel:
    builder, cell = Builder(f"{stepping.cell}_backward", target), CELLS[stepping.cell]
    buffers = _buffers(builder, stepping.dtype, 4, 2 + cell.projections)
    g, g_last_carry, saved, weight, g_first, carry, *results = buffers
    sequence = _Sequence(builder, stepping)
    zero = sequence.count.like(0)

    def recalled(at: _Place, turn: Register) -> Register:
        return functools.reduce(operator.add, sequence.products(at, turn, weight, is_forward=False))

    for at in sequence.places(zero):
        (given,) = at.read(g_last_carry, at.row)
        sequence.share(at, zero, [builder.spread(given.like(0), at.lanes)] * cell.gates)
        at.write(carry, at.row, [given])
    with builder.loop(0, sequence.count) as turn:
        for at in sequence.places(turn):
            kept, (given,) = at.read(saved, at.row_of_step, SAVED), at.read(g, at.row_of_step)
            g_hidden = turn.eq(0).select(0, recalled(at, turn)) + given
            g_carry = at.read(carry, at.row)[0]
            *projections, new = cell.backward(_ON_REGISTERS, kept, g_hidden, g_carry)
            sequence.share(at, turn + 1, projections[1])
            at.write(carry, at.row, [new])
            for buffer, gates in zip(results, projections, strict=False):
                at.write(buffer, at.row_of_step, gates)
    for at in sequence.places(sequence.count):
        at.write(g_first, at.row, [recalled(at, sequence.count)])
    return builder.kernel
