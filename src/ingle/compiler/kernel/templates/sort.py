"""Stable sorts of contiguous rows: by counting for short ones, and otherwise by radix.

A row that fits a tile is sorted by one group. A longer one takes a pass for each byte of its keys:
groups count their tiles' digits, a scan turns the counts into offsets, and each group sorts its
tile by that byte, so that it writes runs of neighbours.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.radix_tile import Column, RadixTile
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.compiler.kernel.templates.spans import THREADS, OwnSpan
from ingle.core.dtypes import DType, bool_, int32, uint32

PASS_BITS = 8
"""A pass has one digit for each of `THREADS`."""
COUNTED_ITEMS = 4


class Sorting(NamedTuple):
    """A kernel's results are the sorted elements, their positions, or both in that order."""

    keys: Keys
    index_dtype: DType
    gives_values: bool
    position_dtype: DType | None
    threads: int = THREADS
    items: int = COUNTED_ITEMS

    @property
    def tile(self) -> int:
        return self.threads * self.items


class _Sorter:
    """What the kernels share: the input, the parameters of `Spans`, and loading keys."""

    def __init__(self, name: str, sorting: Sorting, target: Target) -> None:
        self.sorting, self.builder = sorting, Builder(name, target)
        self.source = self.builder.buffer(sorting.keys.stored)
        self.own = OwnSpan(self.builder, self.builder.place("group", sorting.index_dtype))
        self.x = self.builder.place("x", sorting.index_dtype)
        self.builder.kernel.threads = sorting.threads
        first = self.own.first + self.x
        self.stripes = [first + item * sorting.threads for item in range(sorting.items)]
        self.inside = [position < self.own.stop for position in self.stripes]

    def load_keys(self) -> Column:
        """Past the span's end they are the greatest, and so stay last."""
        keys, pairs = self.sorting.keys, list(zip(self.stripes, self.inside, strict=True))
        raws = [(self.builder.load(self.source, at, inside), inside) for at, inside in pairs]
        return [inside.select(keys.encode(raw), keys.greatest) for raw, inside in raws]

    def results(self) -> tuple[Buffer | None, Buffer | None]:
        sorting, builder = self.sorting, self.builder
        values = builder.buffer(sorting.keys.stored, True) if sorting.gives_values else None
        dtype = sorting.position_dtype
        return values, builder.buffer(dtype, True) if dtype else None


def counting_kernel(sorting: Sorting, target: Target) -> Kernel:
    """Each element counts those before it in its row. A group has as many rows as fit its tile."""
    sorter = _Sorter("sort_by_counting", sorting, target)
    builder, own, keys = sorter.builder, sorter.own, sorting.keys
    values, positions = sorter.results()
    tile, loaded = builder.shared(keys.wide, sorting.tile), sorter.load_keys()
    for position, key in zip(sorter.stripes, loaded, strict=True):
        builder.store(tile, position - own.first, keys.compared(key))
    builder.do("barrier")
    for position, inside, key in zip(sorter.stripes, sorter.inside, loaded, strict=True):
        with builder.when(inside):
            place, length = (position - own.first).to(int32), own.length.to(int32)
            column, compared = divide(place, length)[1], keys.compared(key)
            row, rank = place - column, builder.variable(place.like(0))
            with builder.loop(0, length, unroll=4) as other_column:
                other = builder.load(tile, row + other_column)
                is_before = (other < compared) | (other.eq(compared) & (other_column < column))
                rank.set(rank.get() + is_before.to(int32))
            to = own.first + (row + rank.get()).to(position.dtype)
            if values:
                builder.store(values, to, keys.decode(key))
            if positions:
                builder.store(positions, to, column.to(positions.dtype))
    return builder.kernel


def row_kernel(sorting: Sorting, target: Target) -> Kernel:
    """A group sorts a row. Parameters: `Spans`, and how many of the keys' bits matter."""
    sorter = _Sorter("sort_rows", sorting, target)
    builder, keys = sorter.builder, sorting.keys
    builder.kernel.resident = max(512 // sorting.threads, 1)
    values, positions = sorter.results()
    tile, bits = RadixTile(builder, keys, sorting.threads, sorting.items), builder.parameter(int32)
    columns = [tile.move(sorter.load_keys(), tile.stripes, tile.runs)]
    columns = tile.sort([*columns, tile.runs] if positions else columns, bits.like(0), bits)
    for item, (position, inside) in enumerate(zip(sorter.stripes, sorter.inside, strict=True)):
        if values:
            builder.store(values, position, keys.decode(columns[0][item]), inside)
        if positions:
            builder.store(positions, position, columns[1][item].to(positions.dtype), inside)
    return builder.kernel


def _count_place(own: OwnSpan, digit: Register) -> Register:
    """Counts are in the order of rows, digits and tiles, which is that of the sorted elements."""
    return (own.band * THREADS + digit) * own.parts + own.part


def digit_count_kernel(sorting: Sorting, target: Target) -> Kernel:
    """Buffers: the input and the counts. Parameters: `Spans`, and the digit's first bit."""
    sorter = _Sorter("count_digits", sorting, target)
    builder, keys, x = sorter.builder, sorting.keys, sorter.x
    counts, shift = builder.buffer(sorting.index_dtype, True), builder.parameter(int32)
    own_counts, one = builder.shared(uint32, THREADS), builder.constant(1, uint32)
    builder.store(own_counts, x, one.like(0))
    loaded = sorter.load_keys()
    builder.do("barrier")
    for key, inside in zip(loaded, sorter.inside, strict=True):
        digit = (keys.compared(key) >> shift.to(key.dtype)).to(int32) & (THREADS - 1)
        builder.store(own_counts, digit, one, inside, "add")
    builder.do("barrier")
    builder.store(counts, _count_place(sorter.own, x), builder.load(own_counts, x).to(x.dtype))
    return builder.kernel


def _digit_offsets(sorter: _Sorter, tile: RadixTile, ends: Buffer) -> Buffer:
    """For each digit, what takes a place in the sorted tile to one in the result."""
    builder, own, x = sorter.builder, sorter.own, sorter.x
    place = _count_place(own, x)
    start = builder.load(ends, place - 1, (x > 0) | (own.part > 0))
    count = (builder.load(ends, place) - start).to(uint32)
    before, _ = tile.scan.scan(count, operator.add, count.like(0))
    offsets = builder.shared(x.dtype, THREADS)
    builder.store(offsets, x, own.band_start + start - before.to(x.dtype))
    return offsets


def pass_kernel(sorting: Sorting, target: Target) -> Kernel:
    """Buffers: elements, the scanned counts and any positions in, then elements and positions out.

    Parameters: `Spans`, the digit's first bit, the bit after its last, and whether to write the
    elements. In the pass for bit 0, the incoming positions aren't read.
    """
    sorter = _Sorter("sort_pass", sorting, target)
    builder, own, keys = sorter.builder, sorter.own, sorting.keys
    builder.kernel.resident = 2 if sorting.position_dtype else 3
    ends = builder.buffer(sorting.index_dtype)
    origins = builder.buffer(sorting.position_dtype) if sorting.position_dtype else None
    values, positions = sorter.results()
    shift, stop, writes_values = (builder.parameter(each) for each in (int32, int32, bool_))
    tile, columns = RadixTile(builder, keys, THREADS, sorting.items), [sorter.load_keys()]
    if origins:
        columns.append([])
        for position, inside in zip(sorter.stripes, sorter.inside, strict=True):
            given = builder.load(origins, position, inside & (shift > 0)).to(position.dtype)
            columns[1].append((shift > 0).select(given, position - own.band_start))
    offsets = _digit_offsets(sorter, tile, ends)
    in_runs = [tile.move(column, tile.stripes, tile.runs) for column in columns]
    columns = tile.sort(in_runs, shift, stop)
    for item, (place, inside) in enumerate(zip(tile.stripes, sorter.inside, strict=True)):
        key = columns[0][item]
        to = builder.load(offsets, tile.digit(key, shift, PASS_BITS)) + place.to(offsets.dtype)
        if values:
            builder.store(values, to, keys.decode(key), inside & writes_values)
        if positions:
            builder.store(positions, to, columns[1][item].to(positions.dtype), inside)
    return builder.kernel
