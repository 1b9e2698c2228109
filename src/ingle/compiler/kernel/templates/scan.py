"""Scans along contiguous rows, and stream compaction, which is a scan of a mask.

A group scans its span one tile at a time. If a row has several spans, each needs the total of those
before it. Where a group may wait for another, it reads their totals as they are published, in a
single pass. Unlike the usual decoupled look-back, it never takes a running total that happens to
be ready, so floats are joined in the same order in every run. WebGPU promises no such progress, so
there an earlier kernel finds the totals.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import COMBINERS, identity
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.collectives import GroupScan
from ingle.compiler.kernel.templates.spans import THREADS, OwnSpan
from ingle.core import dtypes
from ingle.core.dtypes import DType, int32, uint32, uint64

SHORTEST_ROW = 17
"""A thread's elements may hold the start of one row at most."""
_READY = 1 << 32


class Scanning(NamedTuple):
    dtype: DType
    combine: str
    index_dtype: DType
    compacts: bool = False
    """The input is a mask, and the result the positions at which it is true."""
    carry: Literal["", "totals", "published"] = ""
    """Where a span finds the totals of its row's earlier spans."""

    @property
    def wide(self) -> DType:
        """The dtype of a running total."""
        if self.compacts:
            return self.index_dtype
        own = dtypes.accumulator(self.dtype)
        return own if own.itemsize >= 4 else int32

    def items(self, target: Target) -> int:
        """Elements for each thread. An odd count keeps the threads in separate banks."""
        room = target.shared_bytes // (THREADS * self.wide.itemsize) - 2
        return min(4 * target.vector_bytes // self.wide.itemsize, room - 1) | 1

    def board_words(self, groups: int) -> int:
        return 1 + 2 * groups * (self.wide.itemsize // 4)


class _Scanner:
    def __init__(self, builder: Builder, scanning: Scanning) -> None:
        self.builder, self.scanning = builder, scanning
        self.join = COMBINERS[scanning.combine]
        self.identity = builder.constant(identity(scanning.combine, scanning.dtype), scanning.wide)
        self.threads = GroupScan(builder, THREADS, scanning.wide)
        self.x = builder.place("x", scanning.index_dtype)
        self.source = builder.buffer(memory_dtype(scanning.dtype))

    def load(self, position: Register, stop: Register) -> Register:
        inside = position < stop
        value = from_memory(self.builder.load(self.source, position, inside), self.scanning.dtype)
        return inside.select(value.to(self.scanning.wide), self.identity)

    def total(self, value: Register) -> Register:
        return self.threads.total(value, self.join, self.identity)

    def earlier_totals(self, totals: Buffer, own: OwnSpan) -> Register:
        found = self.builder.variable(self.identity)
        with self.builder.loop(own.group - own.part + self.x, own.group, THREADS) as other:
            found.set(self.join(found.get(), self.builder.load(totals, other)))
        return self.total(found.get())

    def within_thread(self, values: Sequence[Register], restart: Register) -> list[Register]:
        running = [values[0]]
        for item, value in enumerate(values[1:], 1):
            running.append(restart.eq(item).select(value, self.join(running[-1], value)))
        return running


class _Board:
    """Where groups publish totals: a counter, then two cells for each group, all cleared before.

    A word has half a value at most, beside its own flag, so no fence is needed. The first cell is
    for the span's total. The last span of each block of `THREADS` puts the block's in the second.
    """

    def __init__(self, scanner: _Scanner) -> None:
        self._scanner, self._builder = scanner, scanner.builder
        self._cells = scanner.builder.buffer(uint64, True)
        self._words = scanner.scanning.wide.itemsize // 4

    def ticket(self) -> Register:
        """This group's number in the order of starting, so that it waits only for running ones."""
        builder, x = self._builder, self._scanner.x
        shared = builder.shared(x.dtype, 1)
        with builder.when(x.eq(0)):
            taken = builder.fetch_add(self._cells, x, builder.constant(1, uint64))
            builder.store(shared, x, taken.to(x.dtype))
        builder.do("barrier")
        return builder.load(shared, x.like(0))

    def _publish(self, cell: Register, value: Register, condition: Register) -> None:
        bits = value.unsigned().to(uint64)
        for word in range(self._words):
            flagged = (bits >> 32 * word).to(uint32).to(uint64) | _READY
            position = cell * self._words + 1 + word
            self._builder.store(self._cells, position, flagged, condition, is_volatile=True)

    def _wait(self, cell: Register) -> Register:
        builder, dtype = self._builder, self._scanner.scanning.wide
        bits = builder.constant(0, uint64)
        for word in range(self._words):
            seen = builder.variable(bits.like(0))
            with builder.repeat() as again:
                position = cell * self._words + 1 + word
                seen.set(builder.load(self._cells, position, is_volatile=True))
                again.set(seen.get() < _READY)
            bits |= (seen.get() ^ _READY) << 32 * word
        return bits.to(dtypes.sized("unsigned", dtype.itemsize)).bitcast(dtype)

    def exchange(self, total: Register, own: OwnSpan) -> Register:
        """Publish this span's total, and give that of the row's earlier spans."""
        scanner, builder, x = self._scanner, self._builder, self._scanner.x
        self._publish(own.group * 2, total, x.eq(0))
        place = own.part & (THREADS - 1)
        block, found = own.group - place, builder.variable(scanner.identity)
        with builder.when(x < place):
            found.set(self._wait((block + x) * 2))
        with builder.when(place.eq(THREADS - 1)):
            whole = scanner.join(scanner.total(found.get()), total)
            self._publish(own.group * 2 + 1, whole, x.eq(0))
        first_end = own.group - own.part + (THREADS - 1)
        with builder.loop(first_end + x * THREADS, block, THREADS * THREADS) as end:
            found.set(scanner.join(found.get(), self._wait(end * 2 + 1)))
        return scanner.total(found.get())


def totals_kernel(scanning: Scanning, target: Target) -> Kernel:
    """Buffers: the input, and a total for each span. Parameters: `Spans`."""
    builder = Builder("scan_totals", target)
    scanner, totals = _Scanner(builder, scanning), builder.buffer(scanning.wide, True)
    own = OwnSpan(builder, builder.place("group", scanning.index_dtype))
    found, items = builder.variable(scanner.identity), scanning.items(target)
    with builder.loop(own.first + scanner.x, own.stop, items * THREADS) as first:
        values = [scanner.load(first + item * THREADS, own.stop) for item in range(items)]
        for value in values:
            found.set(scanner.join(found.get(), value))
    builder.store(totals, own.group, scanner.total(found.get()), scanner.x.eq(0))
    return builder.kernel


def _segments(x: Register, items: int, length: Register) -> tuple[Register, Register, Register]:
    """Which of a thread's items starts a row, and the two reaches for `GroupScan.scan`."""
    column = divide(x * items, length)[1]
    restart = column.eq(0).select(0, length - column).at_most(items).to(int32)
    first = column.to(int32)
    last = (restart < items).select(items - 1 - restart, first + (items - 1))
    return restart, (first + (items - 1)) / items, last / items


def scan_kernel(scanning: Scanning, target: Target) -> Kernel:
    """Buffers: the input, the result, and with a carry, the totals or the board.

    Parameters: `Spans`, and to compact, the result's size. Rows that share a group fit one tile.
    """
    builder = Builder("compact" if scanning.compacts else "scan", target)
    builder.kernel.threads, builder.kernel.resident = THREADS, 4
    scanner, items = _Scanner(builder, scanning), scanning.items(target)
    x, join = scanner.x, scanner.join
    stored = scanning.wide if scanning.compacts else memory_dtype(scanning.dtype)
    result, tile = builder.buffer(stored, True), builder.shared(scanning.wide, items * THREADS)
    board = _Board(scanner) if scanning.carry == "published" else None
    own = OwnSpan(builder, board.ticket() if board else builder.place("group", x.dtype))
    count = builder.parameter(x.dtype) if scanning.compacts else None
    carry = builder.variable(scanner.identity)
    if scanning.carry == "totals":
        carry.set(scanner.earlier_totals(builder.buffer(scanning.wide), own))
    # Compaction has one row, and needs its total: it mustn't seem to end within the tile.
    length = x.like(items * THREADS) if scanning.compacts else own.length
    restart, from_start, from_end = _segments(x, items, length)
    with builder.loop(own.first, own.stop, items * THREADS) as start:
        # Neighbouring threads load neighbouring elements, and then each scans a run of its own.
        places = [x + item * THREADS for item in range(items)]
        loaded = [scanner.load(start + place, own.stop) for place in places]
        for place, value in zip(places, loaded, strict=True):
            builder.store(tile, place, value)
        builder.do("barrier")
        run = [x * items + item for item in range(items)]
        running = scanner.within_thread([builder.load(tile, place) for place in run], restart)
        reaches = from_start, from_end
        before, total = scanner.threads.scan(running[-1], join, scanner.identity, reaches)
        earlier = board.exchange(total, own) if board else carry.get()
        carry.set(join(earlier, total))
        continued = join(earlier, before)
        for item, (place, value) in enumerate(zip(run, running, strict=True)):
            builder.store(tile, place, join((restart > item).select(continued, earlier), value))
        builder.do("barrier")
        for place, value in zip(places, loaded, strict=True):
            scanned, position = builder.load(tile, place), start + place
            if count:
                builder.store(result, scanned - 1, position, value.ne(0) & (scanned <= count))
            else:
                narrow = to_memory(scanned, scanning.dtype)
                builder.store(result, position, narrow, position < own.stop)
    if count:  # A caller's count may be too great, and old memory mustn't show.
        is_last = own.part.eq(own.parts - 1)
        with builder.when(is_last), builder.loop(carry.get() + x, count, THREADS) as position:
            builder.store(result, position, position.like(0))
    return builder.kernel
