"""Joins the slices that a scatter sends to one place, in the order of their sorted indices.

Values are `(batch, repeats, count, inner)`, with a row of `count` indices for each of the batch. A
thread walks its place's segment of the sorted indices. So that a popular place doesn't keep one
thread busy for long, two levels of aligned chunks are joined first, if they lie within a segment.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import COMBINERS
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.operands import TensorOrScalar
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import DType, bool_

LANES = 4
"""A thread's elements of a slice. They share the work of finding the segment."""


class Joining(NamedTuple):
    dtype: DType
    combine: str
    index_dtype: DType
    place_dtype: DType
    is_base_scalar: bool = False


class Slices(NamedTuple):
    """A kernel's parameters, for a result of `(batch, repeats, slots, inner)`."""

    batch: int
    repeats: int
    slots: int
    inner: int
    repeat_threads: int
    inner_threads: int
    """One of these two is a `LANES`-th of its axis."""

    @classmethod
    def of(cls, batch: int, repeats: int, slots: int, inner: int) -> Slices:
        if inner >= min(repeats, 8 * LANES):
            return cls(batch, repeats, slots, inner, repeats, ceil_div(inner, LANES))
        return cls(batch, repeats, slots, inner, ceil_div(repeats, LANES), inner)

    @property
    def groups(self) -> int:
        return ceil_div(self.batch * self.repeat_threads * self.slots * self.inner_threads, THREADS)


class _Walker:
    """Declares `Slices`, and holds a running total for each of a thread's lanes."""

    def __init__(self, builder: Builder, joining: Joining) -> None:
        self._builder, self._join = builder, COMBINERS[joining.combine]
        batch, repeats, self.slots, self._inner, repeat_threads, inner_threads = (
            builder.parameter(joining.index_dtype) for _ in Slices._fields
        )
        rest, column = divide(builder.global_thread(THREADS, joining.index_dtype), inner_threads)
        rest, self.slot = divide(rest, self.slots)
        self.row, repeat = divide(rest, repeat_threads)
        self.exists = self.row < batch
        is_along_inner = repeat_threads.eq(repeats)
        steps = is_along_inner.select(0, repeat_threads), is_along_inner.select(inner_threads, 0)
        lanes = [(repeat + steps[0] * lane, column + steps[1] * lane) for lane in range(LANES)]
        self._lanes = [(self.row * repeats + r, c) for r, c in lanes]
        self.inside = [(r < repeats) & (c < self._inner) for r, c in lanes]
        start = builder.constant(-0.0 if joining.combine == "sum" else 1.0, joining.dtype)
        self.totals = [builder.variable(start) for _ in lanes]

    def positions(self, count: Register, slot: Register) -> list[Register]:
        """The lanes' positions in a tensor with `count` slices."""
        return [(outer * count + slot) * self._inner + column for outer, column in self._lanes]

    def take(self, source: Buffer, count: Register, slot: Register) -> None:
        for total, at, inside in zip(
            self.totals, self.positions(count, slot), self.inside, strict=True
        ):
            total.set(self._join(total.get(), self._builder.load(source, at, inside)))

    def store(self, result: Buffer, base: TensorOrScalar | None = None) -> None:
        positions = self.positions(self.slots, self.slot)
        values = [total.get() for total in self.totals]
        if base:
            starts = map(base.at, positions, self.inside)
            values = list(map(self._join, starts, values))
        for at, value, inside in zip(positions, values, self.inside, strict=True):
            self._builder.store(result, at, value, inside)


def bounds_kernel(joining: Joining, target: Target) -> Kernel:
    """Where each slot's segment starts and stops. Buffers: the sorted places, and the pairs.

    Parameters: the slots in all, those of a row, a row's count of places, that count's bits, and
    whether the slots are sparse. Then a slot is a sorted place, and only a first one has a segment.
    """
    builder, index = Builder("segment_bounds", target), joining.index_dtype
    places, bounds = builder.buffer(joining.place_dtype), builder.buffer(index, True)
    size, slots, count, bits = (builder.parameter(index) for _ in range(4))
    is_sparse, thread = builder.parameter(bool_), builder.global_thread(THREADS, index)
    with builder.when(thread < size):
        row, slot = divide(thread, slots)
        own = builder.load(places, thread, is_sparse)
        place = is_sparse.select(own, slot.to(own.dtype))
        start, stop = (builder.variable(slot.like(0)) for _ in range(2))
        with builder.loop(0, bits) as step:
            for found, limit in ((start, place), (stop, place + 1)):
                further = (found.get() + (step.like(1) << (bits - 1 - step))).at_most(count)
                is_before = builder.load(places, row * count + further - 1) < limit
                found.set(is_before.select(further, found.get()))
        is_empty = is_sparse & start.get().ne(slot)
        builder.store(bounds, thread * 2, start.get())
        builder.store(bounds, thread * 2 + 1, is_empty.select(start.get(), stop.get()))
    return builder.kernel


def chunks_kernel(joining: Joining, target: Target) -> Kernel:
    """One level of chunks. Buffers: the sorted places, their order, the level below, and this one.

    Parameters: `Slices`, a row's count of places, the slices of the level below, how many of those
    make a chunk, and how many places do. The values themselves are read in the sorted order.
    """
    builder, index = Builder("segment_chunks", target), joining.index_dtype
    places, order = builder.buffer(joining.place_dtype), builder.buffer(index)
    below, result = builder.buffer(joining.dtype), builder.buffer(joining.dtype, True)
    walker = _Walker(builder, joining)
    count, below_count, fan_in, chunk = (builder.parameter(index) for _ in range(4))
    with builder.when(walker.exists):
        row, is_lowest = walker.row * count, chunk.eq(fan_in)
        first, start = row + walker.slot * chunk, walker.slot * fan_in
        with builder.when(builder.load(places, first).eq(builder.load(places, first + chunk - 1))):
            with builder.loop(start, start + fan_in, unroll=4) as slot:
                origin = builder.load(order, row + slot, is_lowest)
                walker.take(below, below_count, is_lowest.select(origin, slot))
            walker.store(result)
    return builder.kernel


def _walk(
    builder: Builder,
    walker: _Walker,
    levels: Sequence[tuple[Buffer, Register, Buffer | None]],
    bounds: tuple[Register, Register],
    shift: Register,
) -> None:
    """Take a range of a level's slices, with the whole chunks in its middle from the next."""
    (source, count, order), (start, stop) = levels[0], bounds

    def take(first: Register, last: Register) -> None:
        with builder.loop(first, last, unroll=4) as slot:
            origin = builder.load(order, walker.row * count + slot) if order else slot
            walker.take(source, count, origin)

    if len(levels) == 1:
        take(start, stop)
        return
    first_chunk, last_chunk = ((start - 1) >> shift) + 1, stop >> shift
    has_chunks = first_chunk < last_chunk
    take(start, has_chunks.select(first_chunk << shift, stop))
    with builder.when(has_chunks):
        _walk(builder, walker, levels[1:], (first_chunk, last_chunk), shift)
        take(last_chunk << shift, stop)


def segments_kernel(joining: Joining, target: Target) -> Kernel:
    """Buffers: the base, the bounds, the order, the values, both levels of chunks, and the result.

    Parameters: `Slices`, a row's count of places, and the bits of the chunks' fan-in.
    """
    builder, index = Builder("segment_totals", target), joining.index_dtype
    builder.kernel.threads, builder.kernel.resident = THREADS, 4
    base = TensorOrScalar(builder, joining.dtype, joining.is_base_scalar)
    bounds, order = builder.buffer(index), builder.buffer(index)
    values, small, large = (builder.buffer(joining.dtype) for _ in range(3))
    result, walker = builder.buffer(joining.dtype, True), _Walker(builder, joining)
    count, shift = builder.parameter(index), builder.parameter(index)
    levels = (
        (values, count, order),
        (small, count >> shift, None),
        (large, count >> shift * 2, None),
    )
    with builder.when(walker.exists):
        pair = (walker.row * walker.slots + walker.slot) * 2
        segment = builder.load(bounds, pair), builder.load(bounds, pair + 1)
        _walk(builder, walker, levels, segment, shift)
        walker.store(result, base)
    return builder.kernel
