"""Matrix products for a GPU that has no library for them.

Both operands are seen as lines (the rows of x, the columns of y) that run along the inner axis.
For split-K, that axis is cut into parts, each with its own result, and `total_kernel` adds them up.

Buffers: x, y and the result. Parameters: the fields of `Sizes`, then each operand's `Strides`.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ingle.compiler.kernel.builder import Builder, Register, Variable
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, int32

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


class Strides(NamedTuple, Generic[T]):
    """The batch is two axes, of which the second has the size `period`."""

    outer: T
    period: T
    within: T
    line: T
    step: T


class Form(NamedTuple):
    """What the kernel may assume of an operand's layout."""

    along_inner: bool
    """The inner axis is the contiguous one."""
    aligned: bool
    """It can be read in aligned runs."""


class Tiling(NamedTuple):
    dtype: DType
    per_thread: int
    """Each thread computes a square of the result with this side."""
    x: Form
    y: Form


def shared_bytes(dtype: DType, per_thread: int) -> int:
    return 2 * SIDE * per_thread * _PITCH * dtype.itemsize


class _Arguments:
    """Declares the buffers and parameters that both matmul kernels take."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.x, self.y, self.result = (builder.buffer(dtype, i == 2) for i in range(3))
        self.sizes = Sizes(*(builder.parameter(int32) for _ in Sizes._fields))
        self.x_strides, self.y_strides = (
            Strides(*(builder.parameter(int32) for _ in Strides._fields)) for _ in "xy"
        )

    def locate(self, matrix: Register) -> tuple[Register, Register, Register, Register]:
        """For one matrix of the result: where x and y start, and its range of the inner axis."""
        part, batch = divide(matrix, self.sizes.batch)
        first = part * self.sizes.chunk
        last = first + (self.sizes.inner - first).at_most(self.sizes.chunk)
        return _origin(self.x_strides, batch), _origin(self.y_strides, batch), first, last


def _origin(strides: Strides[Register], batch: Register) -> Register:
    outer, within = divide(batch, strides.period)
    return outer * strides.outer + within * strides.within


def direct_kernel(dtype: DType, target: Target) -> Kernel:
    """A thread for each element of small matrices. A last parameter counts the elements."""
    builder = Builder("matmul", target)
    arguments = _Arguments(builder, dtype)
    element, sizes = builder.global_thread(GROUP, int32), arguments.sizes
    with builder.when(element < builder.parameter(int32)):
        rest, column = divide(element, sizes.columns)
        matrix, row = divide(rest, sizes.rows)
        x_start, y_start, first, last = arguments.locate(matrix)
        x_start += row * arguments.x_strides.line
        y_start += column * arguments.y_strides.line
        total = builder.variable(builder.constant(0, dtype))
        with builder.loop(first, last) as k:
            x = builder.load(arguments.x, x_start + k * arguments.x_strides.step)
            y = builder.load(arguments.y, y_start + k * arguments.y_strides.step)
            total.set(x.fma(y, total.get()))
        builder.store(arguments.result, element, total.get())
    return builder.kernel


def total_kernel(dtype: DType, target: Target) -> Kernel:
    """Buffers: the parts and the result. Parameters: the sizes of the result and of the parts."""
    builder = Builder("matmul_total", target)
    parts, result = builder.buffer(dtype), builder.buffer(dtype, True)
    size, end = builder.parameter(int32), builder.parameter(int32)
    element = builder.global_thread(GROUP, int32)
    with builder.when(element < size):
        total = builder.variable(builder.constant(0, dtype))
        with builder.loop(element, end, size) as position:
            total.set(total.get() + builder.load(parts, position))
        builder.store(result, element, total.get())
    return builder.kernel


class _Panel:
    """One operand's part of a tile, staged through shared memory in its physical order."""

    def __init__(
        self,
        buffer: Buffer,
        form: Form,
        strides: Strides[Register],
        start: Register,
        lines: Register,
    ) -> None:
        """`start` is the position of the tile's first line, and `lines` how many follow it."""
        self.builder, self.buffer, self.form = start.builder, buffer, form
        self.strides, self.start, self.lines = strides, start, lines

    def open(self, per_thread: int, thread: Register, own_index: Register) -> None:
        """`own_index` is the thread's place along this operand's side of the group."""
        self.per_thread, self.side, self.own_index = per_thread, SIDE * per_thread, own_index
        size = self.side * (_PITCH if self.form.along_inner else DEPTH)
        self.shared = self.builder.shared(self.buffer.dtype, size)
        length = DEPTH if self.form.along_inner else self.side
        starts = [thread * RUN + i for i in range(0, self.side * DEPTH, GROUP * RUN)]
        positions = [(each >> length.bit_length() - 1, each & (length - 1)) for each in starts]
        self.positions = [pair if self.form.along_inner else pair[::-1] for pair in positions]
        """The line and the depth of each run that this thread brings in."""
        zero = self.builder.constant(0, self.buffer.dtype)
        self.fetched = [self.builder.variable(zero, RUN) for _ in positions]

    def fetch(self, first: Register, last: Register) -> None:
        """Start to load the thread's runs, from position `first` of the inner axis."""
        for (line, depth), fetched in zip(self.positions, self.fetched, strict=True):
            k = first + depth
            if not self.form.aligned:
                ramp = self.builder.ramp(int32, RUN)
                line, k = (line, k + ramp) if self.form.along_inner else (line + ramp, k)
            position = self.start + line * self.strides.line + k * self.strides.step
            inside = (line < self.lines) & (k < last)
            fetched.set(self.builder.load(self.buffer, position, inside, RUN))

    def store_shared(self) -> None:
        for (line, depth), fetched in zip(self.positions, self.fetched, strict=True):
            position = line * _PITCH + depth if self.form.along_inner else depth * self.side + line
            self.builder.store(self.shared, position, fetched.get())

    def own_line(self, i: int) -> Register:
        """This thread's `i`th line. Threads interleave, to avoid bank conflicts."""
        if self.form.along_inner:
            return self.own_index + SIDE * i
        return self.own_index * RUN + (i // RUN * RUN * SIDE + i % RUN)

    def read(self, depth: int) -> list[list[Register]]:
        """For each of `RUN` depths, the element of each of the thread's lines."""

        def run(position: Register) -> list[Register]:
            whole = self.builder.load(self.shared, position, lanes=RUN)
            return [whole.part(lane, 1) for lane in range(RUN)]

        if self.form.along_inner:
            runs = [run(self.own_line(i) * _PITCH + depth) for i in range(self.per_thread)]
            return [[each[k] for each in runs] for k in range(RUN)]
        firsts = [self.own_line(i) for i in range(0, self.per_thread, RUN)]
        return [
            [element for first in firsts for element in run(first + (depth + k) * self.side)]
            for k in range(RUN)
        ]


def tiled_kernel(tiling: Tiling, target: Target) -> Kernel:
    """A group for each tile of the result. The next panels load while the last are multiplied."""
    builder, (dtype, per_thread, x_form, y_form) = Builder("matmul", target), tiling
    arguments, side = _Arguments(builder, dtype), SIDE * per_thread
    sizes, thread = arguments.sizes, builder.place("x", int32) & (GROUP - 1)
    rest, across = divide(builder.place("group", int32), (sizes.columns + (side - 1)) / side)
    matrix, down = divide(rest, (sizes.rows + (side - 1)) / side)
    top, left = down * side, across * side
    x_start, y_start, first, last = arguments.locate(matrix)
    x_start += top * arguments.x_strides.line
    y_start += left * arguments.y_strides.line
    x = _Panel(arguments.x, x_form, arguments.x_strides, x_start, sizes.rows - top)
    y = _Panel(arguments.y, y_form, arguments.y_strides, y_start, sizes.columns - left)
    x.open(per_thread, thread, thread >> SIDE.bit_length() - 1)
    y.open(per_thread, thread, thread & (SIDE - 1))
    zero = builder.constant(0, dtype)
    totals = [[builder.variable(zero) for _ in range(per_thread)] for _ in range(per_thread)]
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
    corner = (matrix * sizes.rows + top) * sizes.columns + left
    for i, row in enumerate(totals):
        with builder.when(x.own_line(i) < x.lines):
            start = corner + x.own_line(i) * sizes.columns
            for j, total in enumerate(row):
                column = y.own_line(j)
                builder.store(arguments.result, start + column, total.get(), column < y.lines)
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
