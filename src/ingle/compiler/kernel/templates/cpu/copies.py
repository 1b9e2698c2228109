"""Copies between strided layouts: a run at a time, or by squares transposed in registers.

Buffers: the source, unless it fills with zeros, and the target. Parameters: `Copy.launch`'s.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import (
    Axis,
    axis_parameters,
    edge_masks,
    flattened,
    lanes_of,
    merged,
    offsets,
    parameters,
    tabulate_offsets,
    transposed,
    with_rank,
)
from ingle.core.dtypes import DType, accumulator, int64

RANK = 5
_LINES = 256
_RUN = 2048
_ELEMENTS = 16384
"""About how many a group copies."""


class Copying(NamedTuple):
    kind: Literal["fill", "copy", "transpose"]
    source: DType
    target: DType
    sums: bool


class Copy(NamedTuple):
    """Each axis has a stride in the source and the target. The target's least must be 1.

    With several `parts`, it adds up that many sources, `part_stride` apart.
    """

    axes: Sequence[Axis]
    target_start: int = 0
    parts: int = 1
    part_stride: int = 0

    def launch(self, source: DType | None, target: DType) -> tuple[Copying, Geometry, list[int]]:
        """With no `source`, it fills with zeros."""
        axes = merged(sorted(self.axes, key=lambda axis: -axis[2]))
        run = axes.pop() if axes and axes[-1][2] == 1 else (1, 1, 1)
        lines: list[Axis] = []
        if source is not None and run[1] != 1:
            # The lines of a transpose are the axes that are contiguous, together, in the source.
            while found := [axis for axis in axes if axis[1] == _size(lines)]:
                axes.remove(found[0])
                lines.insert(0, found[0])
            kind: Literal["fill", "copy", "transpose"] = "transpose"
        else:
            kind, lines, axes = "copy" if source else "fill", axes, []
        count, length = _size(lines), run[0]
        piece = _RUN if kind != "transpose" else _ELEMENTS // _LINES
        band = _LINES if kind == "transpose" else min(max(_ELEMENTS // length, 1), _LINES)
        bands, pieces = ceil_div(count, band), ceil_div(length, piece)
        numbers = (
            (count, band, bands, length, piece, pieces, run[1], self[1:]),
            with_rank(axes, RANK, 2),
            with_rank(lines, RANK, 2),
        )
        work = 4 * self.parts * _size(axes) * count * max(length, 16)
        geometry = Geometry(_size(axes) * bands * pieces, work=work)
        return Copying(kind, source or target, target, self.parts > 1), geometry, flattened(numbers)


def _size(axes: Sequence[Axis]) -> int:
    return math.prod([axis[0] for axis in axes])


def strided_copy(copying: Copying, target: Target) -> Kernel:
    builder = Builder(copying.kind, target)
    group = _Group(builder, copying)
    if copying.kind == "transpose":
        group.transpose()
    else:
        group.copy()
    return builder.kernel


class _Group:
    """It takes a piece of each of a band of lines, and prefetches for the next group."""

    def __init__(self, builder: Builder, copying: Copying) -> None:
        self.builder, self.copying = builder, copying
        self.lanes = lanes_of(copying.source, builder.target)
        if copying.kind != "fill":
            self.source = builder.buffer(memory_dtype(copying.source))
        self.result = builder.buffer(memory_dtype(copying.target), writable=True)
        count, band, bands, length, piece, pieces, self.stride = parameters(builder, 7)
        target_start, self.parts, self.part_stride = parameters(builder, 3)
        outer_axes, line_axes = (axis_parameters(builder, RANK, 2) for _ in range(2))

        def locate(group: Register) -> tuple[Register, Register, Register, Register]:
            rest, piece_number = divide(group, pieces)
            outer, band_number = divide(rest, bands)
            (source, result), begin = offsets(outer, outer_axes), piece_number * piece
            return band_number * band, begin, source + begin * self.stride, result + begin

        group = builder.place("group", int64)
        (first, begin, self.start, result), following = locate(group), locate(group + 1)
        self.result_start = result + target_start
        self.height, self.length = (count - first).at_most(band), (length - begin).at_most(piece)
        tables = self.source_lines, self.result_lines = [
            builder.shared(int64, _LINES) for _ in "sr"
        ]
        tabulate_offsets(tables, first, self.height, count - 1, line_axes)
        self.source_ahead, self.result_ahead = (
            start + offset - own - builder.load(table, first.like(0))
            for start, offset, own, table in zip(
                following[2:],
                offsets(following[0], line_axes),
                (self.start, result),
                tables,
                strict=True,
            )
        )

    def read(self, positions: Sequence[Register], mask: Mask) -> list[Register]:
        builder, lanes, dtype = self.builder, self.lanes, self.copying.source
        if self.copying.kind == "fill":
            return [builder.spread(builder.constant(0, accumulator(dtype)), lanes)]
        values = [
            from_memory(builder.load(self.source, at, mask, lanes), dtype) for at in positions
        ]
        if not self.copying.sums:
            for at in positions:
                builder.prefetch(self.source, at + self.source_ahead)
            return values
        totals = [builder.variable(value, lanes) for value in values]
        with builder.loop(1, self.parts) as part:
            for total, at in zip(totals, positions, strict=True):
                term = builder.load(self.source, at + part * self.part_stride, mask, lanes)
                total.set(total.get() + term)
        return [total.get() for total in totals]

    def write(self, line: Register, at: Register, value: Register, mask: Mask) -> None:
        position = self.result_start + self.builder.load(self.result_lines, line) + at
        self.builder.prefetch(self.result, position + self.result_ahead)
        self.builder.store(self.result, position, to_memory(value, self.copying.target), mask)

    def copy(self) -> None:
        builder = self.builder
        with builder.loop(0, self.height) as line, builder.loop(0, self.length, self.lanes) as at:
            for (mask,) in edge_masks(self.length - at, self.lanes):
                (value,) = self.read(
                    [self.start + builder.load(self.source_lines, line) + at], mask
                )
                self.write(line, at, value, mask)

    def transpose(self) -> None:
        builder, lanes = self.builder, self.lanes
        square = builder.shared(accumulator(self.copying.source), lanes * lanes)
        with builder.loop(0, self.length, lanes) as at:
            start = self.start + builder.load(self.source_lines, at.like(0))
            starts = [start + (at + i).at_most(self.length - 1) * self.stride for i in range(lanes)]
            with builder.loop(0, self.height, lanes) as line:
                for (mask,) in edge_masks(self.height - line, lanes):
                    rows = self.read([each + line for each in starts], mask)
                    for i, value in enumerate(transposed(rows)):
                        builder.store(square, line.like(i * lanes), value)
                for (mask,) in edge_masks(self.length - at, lanes):
                    with builder.loop(0, (self.height - line).at_most(lanes)) as row:
                        self.write(
                            line + row, at, builder.load(square, row * lanes, lanes=lanes), mask
                        )
