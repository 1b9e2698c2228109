"""A stable radix sort of one tile by one group, four bits at a time.

Each thread has a run of items, and counts their digits in counters of its own. A scan of all the
counters then gives every item its rank. That needs no atomics and no votes, so it runs anywhere.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TypeAlias

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.templates.collectives import GroupScan
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.core.dtypes import int32, uint32, uint64

DIGIT_BITS = 4
_COUNTER_ROWS = 9
"""A word has the 16-bit counters of digits d and d + 8. A spare row makes the count odd, so that
threads which scan as many neighbouring words use separate banks."""

Column: TypeAlias = list[Register]
"""One register for each of a thread's items."""


class RadixTile:
    """Columns are the keys, then whatever moves with them."""

    def __init__(self, builder: Builder, keys: Keys, threads: int, items: int) -> None:
        self._builder, self._keys, self._threads = builder, keys, threads
        self._pool = builder.shared(uint32, threads * max(items, _COUNTER_ROWS))
        """The counters, and between their uses, the items that threads exchange."""
        self.scan = GroupScan(builder, threads, uint32)
        self._x = x = builder.place("x", int32)
        self.runs = [x * items + item for item in range(items)]
        """Places in the tile, if each thread has neighbouring items."""
        self.stripes = [x + item * threads for item in range(items)]
        """Places in the tile, if neighbouring threads have neighbouring items."""

    def _move_words(self, words: Column, to: Column, taken: Column) -> Column:
        builder = self._builder
        builder.do("barrier")
        for place, word in zip(to, words, strict=True):
            builder.store(self._pool, place, word)
        builder.do("barrier")
        return [builder.load(self._pool, place) for place in taken]

    def move(self, column: Column, to: Column, taken: Column) -> Column:
        """Put each item at a place in the tile, and take those at other places."""
        dtype, bits = column[0].dtype, [each.unsigned() for each in column]
        low = self._move_words([each.to(uint32) for each in bits], to, taken)
        if dtype.itemsize == 4:
            return [each.bitcast(dtype) for each in low]
        high = self._move_words([(each >> 32).to(uint32) for each in bits], to, taken)
        pairs = zip(high, low, strict=True)
        return [(a.to(uint64) << 32 | b.to(uint64)).bitcast(dtype) for a, b in pairs]

    def digit(self, key: Register, shift: Register, bits: int = DIGIT_BITS) -> Register:
        return (self._keys.compared(key) >> shift.to(key.dtype)).to(int32) & ((1 << bits) - 1)

    def _scan_counters(self) -> None:
        builder, zero = self._builder, self._builder.constant(0, uint32)
        places = [self._x * _COUNTER_ROWS + offset for offset in range(_COUNTER_ROWS)]
        counts = [builder.load(self._pool, place) for place in places]
        before, total = self.scan.scan(sum(counts[1:], counts[0]), operator.add, zero)
        before += total << 16  # The upper digits follow all the lower ones.
        for place, count in zip(places, counts, strict=True):
            builder.store(self._pool, place, before)
            before += count

    def _ranks(self, keys: Column, shift: Register) -> Column:
        builder, pool, one = self._builder, self._pool, self._builder.constant(1, uint32)
        builder.do("barrier")
        for row in range(_COUNTER_ROWS):
            builder.store(pool, self._x + row * self._threads, one.like(0))
        counted = []
        for key in keys:
            digit = self.digit(key, shift)
            place, half = (digit & 7) * self._threads + self._x, ((digit & 8) << 1).to(uint32)
            earlier = builder.load(pool, place)
            builder.store(pool, place, earlier + (one << half))
            counted.append((place, half, earlier))
        builder.do("barrier")
        self._scan_counters()
        builder.do("barrier")
        return [
            (((builder.load(pool, place) + earlier) >> half) & 0xFFFF).to(int32)
            for place, half, earlier in counted
        ]

    def sort(self, columns: Sequence[Column], first_bit: Register, stop: Register) -> list[Column]:
        """From items in runs to items in stripes, sorted by some of their keys' bits."""
        builder = self._builder
        held = [[builder.variable(each) for each in column] for column in columns]
        with builder.loop(first_bit, stop, DIGIT_BITS) as shift:
            is_last = shift + DIGIT_BITS >= stop
            first = is_last.select(self.stripes[0], self.runs[0])
            step = is_last.select(self._x.like(self._threads), 1)
            ranks = self._ranks([each.get() for each in held[0]], shift)
            taken = [first + step * item for item in range(len(ranks))]
            for variables in held:
                moved = self.move([each.get() for each in variables], ranks, taken)
                for variable, value in zip(variables, moved, strict=True):
                    variable.set(value)
        return [[each.get() for each in variables] for variables in held]
