"""Where the tiled matmul finds its operands' elements: by strides, or as a convolution's windows.

An operand is seen as lines (the rows of x, the columns of y) that run along the inner axis. A place
in the batch, a line and a place along it are each a number of several digits, which have strides.
A digit may also move a coordinate of an image, outside which the elements are zeros.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory
from ingle.compiler.kernel.ir import Buffer
from ingle.core.dtypes import DType, int32


class Digit(NamedTuple):
    size: int | None = None
    """If set, it is compiled in, which makes dividing by it cheap."""
    coordinate: int | None = None


class Form(NamedTuple):
    """What the kernel may assume of an operand."""

    dtype: DType
    along_inner: bool
    """The inner axis is the contiguous one."""
    aligned: bool
    """It can be read in aligned runs."""
    lines: tuple[Digit, ...] = (Digit(),)
    inner: tuple[Digit, ...] = (Digit(),)
    coordinates: int = 0


class Place(NamedTuple):
    offset: Register
    coordinates: dict[int, Register]


class Operand:
    """Declares parameters: an offset; a size, a stride and a coordinate's step for each digit of
    the batch (which has two), the lines and the inner axis; then each coordinate's start and end.
    """

    def __init__(self, builder: Builder, buffer: Buffer, form: Form) -> None:
        self.builder, self.buffer, self.form = builder, buffer, form
        self._offset = builder.parameter(int32)
        self._batch, self._lines, self._inner = (
            [(digit, [builder.parameter(int32) for _ in range(3)]) for digit in digits]
            for digits in ((Digit(), Digit()), form.lines, form.inner)
        )
        self._ranges = [
            (builder.parameter(int32), builder.parameter(int32)) for _ in range(form.coordinates)
        ]

    def origin(self, batch: Register) -> Register:
        return self._offset + _place(batch, self._batch).offset

    def line(self, line: Register) -> Place:
        return _place(line, self._lines)

    def load(
        self, origin: Register, line: Place, k: Register, exists: Register, lanes: int
    ) -> Register:
        inner = _place(k, self._inner)
        for axis, (start, end) in enumerate(self._ranges):
            at = line.coordinates[axis] + inner.coordinates[axis]
            exists = exists & (at >= start) & (at < end)
        raw = self.builder.load(self.buffer, origin + line.offset + inner.offset, exists, lanes)
        return from_memory(raw, self.form.dtype)


def _place(number: Register, digits: Sequence[tuple[Digit, list[Register]]]) -> Place:
    terms, coordinates = [], {}
    for position, (digit, (size, stride, step)) in reversed(list(enumerate(digits))):
        own = number
        if position:
            divisor = size if digit.size is None else size.like(digit.size)
            number = (number.unsigned() / divisor.unsigned()).bitcast(int32)
            own = own - number * divisor
        terms.append(own * stride)
        if digit.coordinate is not None:
            coordinates[digit.coordinate] = own * step
    return Place(functools.reduce(Register.__add__, terms), coordinates)
