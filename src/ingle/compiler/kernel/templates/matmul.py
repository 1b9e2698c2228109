"""Matrix products and convolutions for a GPU that has no library for them.

For split-K, the inner axis is cut into parts, each with its own result, and `total_kernel` adds
them up. Every kernel sums a part in order, so the tile doesn't change a result's bits.

Buffers: x, y, the epilogue's and the result. Parameters: the epilogue's, x's, y's and `Sizes`.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ingle.compiler.kernel.builder import Builder, Register, Variable
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter
from ingle.compiler.kernel.halves import memory_dtype
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.matmul_operands import Form, Operand
from ingle.core.dtypes import DType, accumulator, int32

T = TypeVar("T")

GROUP = 256
DEPTH = 16
"""How much of the inner axis a group holds at a time."""
RUN = 4
"""Elements in one wide access."""
SIDE = 16
"""A group is a square of threads."""
_PITCH = DEPTH + RUN  # Padded, so that neighbouring lines start in different banks.


class Sizes(NamedTuple, Generic[T]):
    batch: T
    rows: T
    columns: T
    inner: T
    chunk: T
    """The length of a part of the inner axis."""


class Product(NamedTuple):
    x: Form
    y: Form
    epilogue: Epilogue
    per_thread: tuple[int, int] = (0, 0)
    """The rows and columns of the result that a thread computes: 1, 4 or 8 by 4 or 8."""
    writes_runs: bool = False
    """The result's rows are whole runs."""


def shared_bytes(dtype: DType, per_thread: tuple[int, int]) -> int:
    return SIDE * sum(per_thread) * _PITCH * accumulator(dtype).itemsize


class _Arguments:
    def __init__(self, builder: Builder, product: Product) -> None:
        x, y = (builder.buffer(memory_dtype(each.dtype)) for each in (product.x, product.y))
        self.writer = EpilogueWriter(builder, product.epilogue)
        self.x, self.y = Operand(builder, x, product.x), Operand(builder, y, product.y)
        self.sizes = Sizes(*(builder.parameter(int32) for _ in Sizes._fields))
        self.zero = builder.constant(0, accumulator(product.x.dtype))

    def locate(self, matrix: Register) -> tuple[Register, Register, Register, Register]:
        """For one matrix of the result: where x and y start, and its range of the inner axis."""
        part, batch = divide(matrix, self.sizes.batch)
        first = part * self.sizes.chunk
        last = first + (self.sizes.inner - first).at_most(self.sizes.chunk)
        return self.x.origin(batch), self.y.origin(batch), first, last


def direct_kernel(product: Product, target: Target) -> Kernel:
    """A thread for each element of small matrices. A last parameter counts the elements."""
    builder = Builder("matmul", target)
    arguments = _Arguments(builder, product)
    element, sizes = builder.global_thread(GROUP, int32), arguments.sizes
    with builder.when(exists := element < builder.parameter(int32)):
        rest, column = divide(element, sizes.columns)
        matrix, row = divide(rest, sizes.rows)
        x_start, y_start, first, last = arguments.locate(matrix)
        x_line, y_line = arguments.x.line(row), arguments.y.line(column)
        total = builder.variable(arguments.zero)
        with builder.loop(first, last) as k:
            x = arguments.x.load(x_start, x_line, k, exists, 1)
            total.set(x.fma(arguments.y.load(y_start, y_line, k, exists, 1), total.get()))
        arguments.writer.store(total.get(), element, column, None)
    return builder.kernel


def total_kernel(epilogue: Epilogue, target: Target) -> Kernel:
    """Buffers: the parts, then the epilogue's. Sizes: the result's, the parts' and a row's."""
    builder = Builder("matmul_total", target)
    parts = builder.buffer(accumulator(epilogue[0].dtype))
    writer = EpilogueWriter(builder, epilogue)
    size, end, columns = (builder.parameter(int32) for _ in range(3))
    element = builder.global_thread(GROUP, int32)
    with builder.when(element < size):
        total = builder.variable(builder.constant(0, parts.dtype))
        with builder.loop(element, end, size) as position:
            total.set(total.get() + builder.load(parts, position))
        writer.store(total.get(), element, divide(element, columns)[1], None)
    return builder.kernel


class _Panel:
    """One operand's part of a tile, staged through shared memory."""

    def __init__(
        self, operand: Operand, origin: Register, lines: tuple[Register, Register], per_thread: int
    ) -> None:
        """`lines` are the tile's first line, and how many the operand has."""
        self.operand, self.origin, (self.first, self.lines) = operand, origin, lines
        self.builder, self.form, self.per_thread = operand.builder, operand.form, per_thread
        self.side = SIDE * per_thread
        self.by_line = self.form.along_inner or per_thread < RUN
        """Whether shared memory has it line by line. If so, threads' lines interleave there."""

    def open(self, thread: Register, own_index: Register, zero: Register) -> None:
        """`own_index` is the thread's place along this operand's side of the group."""
        builder, self.own_index, count = self.builder, own_index, self.side * DEPTH
        self.shared = builder.shared(zero.dtype, self.side * (_PITCH if self.by_line else DEPTH))
        self.is_wide = self.form.aligned and self.by_line == self.form.along_inner
        self.is_idle = thread * RUN >= count if count < GROUP * RUN else None
        length = DEPTH if self.by_line else self.side
        starts = [(thread * RUN + i) & (count - 1) for i in range(0, count, GROUP * RUN)]
        positions = [(each >> length.bit_length() - 1, each & (length - 1)) for each in starts]
        self.positions = [pair if self.by_line else pair[::-1] for pair in positions]
        """The line and the depth of each run that this thread brings in."""
        ramp = 0 if self.is_wide or self.by_line else builder.ramp(int32, RUN)
        own_lines = [self.first + line + ramp for line, _ in self.positions]
        self.places = [(self.operand.line(line), line < self.lines) for line in own_lines]
        self.fetched = [builder.variable(zero, RUN) for _ in positions]

    def fetch(self, first: Register, last: Register) -> None:
        """Start to load the thread's runs, from position `first` of the inner axis."""
        ramp = self.builder.ramp(int32, RUN) if self.by_line and not self.is_wide else 0
        for (_, depth), (line, exists), run in zip(
            self.positions, self.places, self.fetched, strict=True
        ):
            k = first + depth + ramp
            run.set(self.operand.load(self.origin, line, k, exists & (k < last), RUN))

    def store_shared(self) -> None:
        mask = None if self.is_idle is None else ~self.is_idle
        for (line, depth), fetched in zip(self.positions, self.fetched, strict=True):
            slot = (
                (line & 3) * SIDE + ((line >> 2) & 15) + (line & 64) if self.side > SIDE else line
            )
            position = slot * _PITCH + depth if self.by_line else depth * self.side + line
            self.builder.store(self.shared, position, fetched.get(), mask)

    def own_line(self, i: int) -> Register:
        """This thread's `i`th line."""
        if self.per_thread == 1:
            return self.own_index
        return self.own_index * RUN + (i // RUN * RUN * SIDE + i % RUN)

    def read(self, depth: int) -> list[list[Register]]:
        """For each of `RUN` depths, the element of each of the thread's lines."""

        def run(position: Register) -> list[Register]:
            return self.builder.load(self.shared, position, lanes=RUN).split()

        if self.by_line:
            runs = [
                run((self.own_index + SIDE * i) * _PITCH + depth) for i in range(self.per_thread)
            ]
            return [[each[k] for each in runs] for k in range(RUN)]
        firsts = [self.own_line(i) for i in range(0, self.per_thread, RUN)]
        return [
            [element for first in firsts for element in run(first + (depth + k) * self.side)]
            for k in range(RUN)
        ]


def tiled_kernel(product: Product, target: Target) -> Kernel:
    """A group for each tile of the result. The next panels load while the last are multiplied."""
    builder, (down, across) = Builder("matmul", target), product.per_thread
    arguments, height, width = _Arguments(builder, product), SIDE * down, SIDE * across
    sizes, thread = arguments.sizes, builder.place("x", int32) & (GROUP - 1)
    rest, left = divide(builder.place("group", int32), (sizes.columns + (width - 1)) / width)
    matrix, top = divide(rest, (sizes.rows + (height - 1)) / height)
    x_start, y_start, first, last = arguments.locate(matrix)
    x = _Panel(arguments.x, x_start, (top * height, sizes.rows), down)
    y = _Panel(arguments.y, y_start, (left * width, sizes.columns), across)
    x.open(thread, thread >> SIDE.bit_length() - 1, arguments.zero)
    y.open(thread, thread & (SIDE - 1), arguments.zero)
    totals = [[builder.variable(arguments.zero) for _ in range(across)] for _ in range(down)]
    x.fetch(first, last)
    y.fetch(first, last)
    with builder.loop(first, last, DEPTH) as k:
        x.store_shared()
        y.store_shared()
        builder.do("barrier")
        x.fetch(k + DEPTH, last)
        y.fetch(k + DEPTH, last)
        _accumulate(totals, x, y)
        builder.do("barrier")
    run = RUN if product.writes_runs else 1
    for i, row in enumerate(totals):
        with builder.when((line := x.first + x.own_line(i)) < x.lines):
            start = (matrix * sizes.rows + line) * sizes.columns
            for j in range(0, across, run):
                column, values = y.first + y.own_line(j), [each.get() for each in row[j : j + run]]
                arguments.writer.store(
                    builder.join(values), start + column, column, column < y.lines
                )
    return builder.kernel


def _accumulate(totals: list[list[Variable]], x: _Panel, y: _Panel) -> None:
    sums = [[total.get() for total in row] for row in totals]
    for depth in range(0, DEPTH, RUN):
        for column, row in zip(x.read(depth), y.read(depth), strict=True):
            sums = [
                [a.fma(b, before) for b, before in zip(row, line, strict=True)]
                for a, line in zip(column, sums, strict=True)
            ]
    for variables, values in zip(totals, sums, strict=True):
        for variable, value in zip(variables, values, strict=True):
            variable.set(value)
