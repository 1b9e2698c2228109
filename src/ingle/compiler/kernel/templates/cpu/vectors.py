"""What the CPU templates share: edges, transposes in registers, and positions in nested axes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.ir import Buffer
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, accumulator, float64, int32, int64

T = TypeVar("T")

Axis: TypeAlias = Sequence[Any]
"""A size, then a stride in each of some buffers. Axes are listed from the outermost."""

_INTEGER_IN_MANTISSA = 1.5 * 2.0**52


def lanes_of(dtype: DType, target: Target) -> int:
    return target.register_bytes // accumulator(dtype).itemsize


def vectors_for(columns: int, lanes: int, most: int) -> int:
    """How many vectors wide a tile should be: as wide as wastes few lanes at the edge."""

    def cost(vectors: int) -> float:
        return ceil_div(columns, vectors * lanes) * (vectors + 0.25)

    return min(range(most, 0, -1), key=cost)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def flattened(numbers: Any) -> list[int]:
    """Nested tuples of integers, as a launch's arguments."""
    found: list[int] = []
    for each in numbers:
        found += flattened(each) if isinstance(each, tuple | list) else (each,)
    return found


def parameters(builder: Builder, count: int) -> list[Register]:
    return [builder.parameter(int64) for _ in range(count)]


def axis_parameters(builder: Builder, rank: int, strides: int) -> list[Axis]:
    return [parameters(builder, 1 + strides) for _ in range(rank)]


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """Without axes of size 1, and with neighbours joined where all their strides allow."""
    found: list[Axis] = []
    for size, *strides in axes:
        if size != 1:
            if found and list(found[-1][1:]) == [size * stride for stride in strides]:
                size *= found.pop()[0]
            found.append((size, *strides))
    return found


def with_rank(axes: Sequence[Axis], rank: int, strides: int) -> list[Axis]:
    """Exactly `rank` axes, so that one kernel serves any number up to that."""
    axes = merged(axes)
    assert len(axes) <= rank
    return [(1, *(0,) * strides)] * (rank - len(axes)) + axes


def offsets(number: Register, axes: Sequence[Axis]) -> list[Register]:
    """Where the element at a row-major position lies in each buffer."""
    totals = [number.like(0)] * (len(axes[0]) - 1)
    for axis in reversed(range(len(axes))):
        size, *strides = axes[axis]
        number, position = divide(number, size) if axis else (number, number)
        totals = [total + position * stride for total, stride in zip(totals, strides, strict=True)]
    return totals


def tabulate_offsets(
    tables: Sequence[Buffer], first: Register, count: Register, last: Register, axes: Sequence[Axis]
) -> None:
    """Fill tables with `offsets` from position `first`, in whole vectors, repeating `last`'s.

    It calculates in float64, which is exact here, since no CPU divides vectors of integers.
    """
    builder = first.builder
    lanes = lanes_of(float64, builder.target)
    real = [[each.to(float64) for each in axis] for axis in axes]
    with builder.loop(0, count, lanes) as slot:
        number = builder.ramp(int32, lanes).to(float64) + (first + slot).to(float64)
        number = number.at_most(last.to(float64))
        totals = [number.like(_INTEGER_IN_MANTISSA)] * len(tables)
        for axis in reversed(range(len(axes))):
            size, *strides = real[axis]
            position = number
            if axis:
                number = ((position + 0.5) * (1 / size)).math("floor")
                position = number.fma(-size, position)
            totals = [position.fma(*pair) for pair in zip(strides, totals, strict=True)]
        for table, total in zip(tables, totals, strict=True):
            zero = total.like(_INTEGER_IN_MANTISSA).bitcast(int64)
            builder.store(table, slot, total.bitcast(int64) - zero)


def edge_masks(count: Register, lanes: int, vectors: int = 1) -> Iterator[Sequence[Mask]]:
    """Blocks for a run of vectors of which `count` elements exist, and each vector's mask there.

    Where masks are slow, whole runs get a block with none.
    """
    builder, width = count.builder, lanes * vectors
    is_free = builder.target.mask_registers
    if not is_free:
        with builder.when(count >= width):
            yield [None] * vectors
    with contextlib.nullcontext() if is_free else builder.when(count < width):
        left = count.at_most(width).to(int32)
        yield [builder.ramp(int32, lanes) < left - vector * lanes for vector in range(vectors)]


def transposed(rows: Sequence[Register]) -> list[Register]:
    """A square matrix's columns. It stays within 128-bit parts while it can, which is quickest."""
    rows, lanes = list(rows), len(rows)
    part = min(16 // rows[0].dtype.itemsize, lanes)
    half = part // 2
    for _ in range(part.bit_length() - 1):
        rows = [
            rows[first + i].pick(
                (
                    lane // part * part + side * half + lane % part // 2 + lane % 2 * lanes
                    for lane in range(lanes)
                ),
                rows[first + i + half],
            )
            for first in range(0, lanes, part)
            for i in range(half)
            for side in (0, 1)
        ]
    step = part
    while step < lanes:
        low = [lane - step + lanes if lane & step else lane for lane in range(lanes)]
        high = [position + step for position in low]
        rows = [
            rows[i & ~step].pick(high if i & step else low, rows[i | step]) for i in range(lanes)
        ]
        step *= 2
    return rows
