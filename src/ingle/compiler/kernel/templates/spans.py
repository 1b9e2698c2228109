"""Deals the rows of a matrix out to groups: several short rows to each, or a part of a long one."""

from __future__ import annotations

from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType

THREADS = 256


class Spans(NamedTuple):
    """A kernel's first parameters. A band is the rows that share a group, or one long row."""

    size: int
    length: int
    band: int
    span: int
    """The elements for one group."""
    parts: int
    """The groups for one band."""

    @classmethod
    def of_rows(cls, rows: int, length: int, rows_per_group: int) -> Spans:
        return cls(rows * length, length, rows_per_group * length, rows_per_group * length, 1)

    @classmethod
    def of_parts(cls, rows: int, length: int, span: int) -> Spans:
        return cls(rows * length, length, length, span, ceil_div(length, span))

    @property
    def groups(self) -> int:
        return ceil_div(self.size, self.band) * self.parts


class OwnSpan:
    """Declares those parameters, and finds the elements from `first` up to `stop` for a group."""

    def __init__(self, builder: Builder, group: Register) -> None:
        size, self.length, band, span, self.parts = (
            builder.parameter(group.dtype) for _ in Spans._fields
        )
        self.group = group
        self.band, self.part = divide(group, self.parts)
        self.band_start = self.band * band
        self.first = self.band_start + self.part * span
        self.stop = (self.first + span).at_most(self.band_start + band).at_most(size)


def wanted_groups(target: Target) -> int:
    """Enough to fill the device twice."""
    return 2 * target.parallelism // THREADS


def clear_kernel(dtypes: tuple[DType, DType], target: Target) -> Kernel:
    """Fills a buffer with zeros, for the dtypes of elements and indices. Parameter: the count."""
    dtype, index_dtype = dtypes
    builder = Builder("clear", target)
    cleared, position = builder.buffer(dtype, True), builder.global_thread(THREADS, index_dtype)
    inside = position < builder.parameter(index_dtype)
    builder.store(cleared, position, builder.constant(0, dtype), inside)
    return builder.kernel
