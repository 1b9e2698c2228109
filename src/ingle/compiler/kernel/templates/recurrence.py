"""All of a recurrent step but its product, forward or backward, as one elementwise kernel.

Parameters: the step's position, whether it is the first to run, the batch, and the hidden size.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Buffer, Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import LINE_BYTES, edge_masks, lanes_of
from ingle.core.dtypes import DType
from ingle.functions.neural.recurrence import CELLS, SAVED, Activations

_THREADS = 128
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
