"""Radix selection: the position of the element that a stable sort would put at some rank.

Each step counts one byte of the candidates' keys, from the top, and keeps those with the byte that
holds the rank. Ties go on to the bytes of their positions. Once one candidate is left, the next
step writes its position, and later ones do nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.collectives import GroupScan
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import DType, int32

_ITEMS = 4


class Selecting(NamedTuple):
    keys: Keys
    index_dtype: DType
    position_dtype: DType
    is_split: bool
    """A row takes several groups, so each step is a launch, and adds to counts in memory."""


class _Prefix:
    """The bytes of a number that are settled so far."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self._bits, self._mask = (builder.variable(builder.constant(0, dtype)) for _ in range(2))

    def matcher(self) -> Callable[[Register], Register]:
        bits, mask = self._bits.get(), self._mask.get()
        return lambda number: (number & mask).eq(bits)

    def extend(self, byte: Register, shift: Register) -> None:
        bits = self._bits.get()
        shift = shift.to(bits.dtype)
        self._bits.set(bits | byte.to(bits.dtype) << shift)
        self._mask.set(self._mask.get() | bits.like(0xFF) << shift)


class _Search:
    def __init__(self, builder: Builder, selecting: Selecting) -> None:
        self._builder, self._keys, index = builder, selecting.keys, selecting.index_dtype
        self._source = builder.buffer(selecting.keys.stored)
        self._result = builder.buffer(selecting.position_dtype, True)
        length, span, parts, first_rank, ranks = (builder.parameter(index) for _ in range(5))
        self.steps = builder.parameter(int32)
        self.problem, part = divide(builder.place("group", index), parts)
        row, rank = divide(self.problem, ranks)
        self.x, self._row = builder.place("x", index), row * length
        self._first, self._stop = part * span, (part * span + span).at_most(length)
        self._rank, self._left = builder.variable(first_rank + rank), builder.variable(length)
        self._prefixes = _Prefix(builder, selecting.keys.wide), _Prefix(builder, index)
        self._counts, self._chosen = builder.shared(int32, THREADS), builder.shared(index, 3)
        self._threads = GroupScan(builder, THREADS, index)

    def _shifts(self, step: Register) -> tuple[Register, Register, Register]:
        """Whether a step looks at keys, and the shift for a key and for a position."""
        of_key = self._keys.bits - 8 - step * 8
        of_position = ((self.steps - 2 - step) * 8).at_most(self.x.dtype.bits - 8)
        return of_key >= 0, of_key.at_least(0), of_position.at_least(0)

    def count(self, step: Register) -> Register:
        """How many of this group's candidates have the byte `x`."""
        builder, keys, x, left = self._builder, self._keys, self.x, self._left.get()
        is_key, key_shift, position_shift = self._shifts(step)
        has_key, has_position = (each.matcher() for each in self._prefixes)
        builder.store(self._counts, x, builder.constant(0, int32))
        builder.do("barrier")
        stop = (left > 0).select(self._stop, 0)
        with builder.loop(self._first + x, stop, _ITEMS * THREADS) as first:
            positions = [first + item * THREADS for item in range(_ITEMS)]
            raws = [builder.load(self._source, self._row + at, at < stop) for at in positions]
            for position, raw in zip(positions, raws, strict=True):
                key = keys.compared(keys.encode(raw))
                with builder.when((position < stop) & has_key(key) & has_position(position)):
                    of_key = (key >> key_shift.to(key.dtype)).to(int32)
                    byte = is_key.select(of_key, (position >> position_shift.to(x.dtype)).to(int32))
                    builder.store(self._counts, byte & 0xFF, byte.like(1), combine="add")
                    found = position.to(self._result.dtype)
                    builder.store(self._result, self.problem, found, left.eq(1))
        builder.do("barrier")
        return builder.load(self._counts, x).to(x.dtype)

    def narrow(self, step: Register, count: Register) -> None:
        """Keep the candidates with the byte that holds the rank, given how many have byte `x`."""
        builder, x, rank = self._builder, self.x, self._rank.get()
        before, _ = self._threads.scan(count, operator.add, count.like(0))
        is_open = self._left.get() > 1
        with builder.when(is_open & (before <= rank) & (rank < before + count)):
            for place, value in enumerate((x, rank - before, count)):
                builder.store(self._chosen, x.like(place), value)
        builder.do("barrier")
        self._left.set(x.like(0))
        with builder.when(is_open):
            byte, rank, left = (builder.load(self._chosen, x.like(place)) for place in range(3))
            self._rank.set(rank)
            self._left.set(left)
            is_key, key_shift, position_shift = self._shifts(step)
            with builder.when(is_key):
                self._prefixes[0].extend(byte, key_shift)
            with builder.when(~is_key):
                self._prefixes[1].extend(byte, position_shift)


def selection_kernel(selecting: Selecting, target: Target) -> Kernel:
    """Buffers: the rows, a position for each row and rank, and if split, the cleared counts.

    Parameters: a row's length, a group's span of it, the groups for a row, the first rank, the
    number of ranks, the number of steps, and if split, this launch's step.
    """
    builder = Builder("select", target)
    builder.kernel.threads, builder.kernel.resident = THREADS, 4
    search = _Search(builder, selecting)
    if not selecting.is_split:
        with builder.loop(0, search.steps) as step:
            search.narrow(step, search.count(step))
        return builder.kernel
    counts, own_step = builder.buffer(selecting.index_dtype, True), builder.parameter(int32)

    def place(step: Register) -> Register:
        steps, step = (each.to(search.x.dtype) for each in (search.steps, step))
        return (search.problem * steps + step) * THREADS + search.x

    with builder.loop(0, own_step) as step:
        search.narrow(step, builder.load(counts, place(step)))
    count = search.count(own_step)
    builder.store(counts, place(own_step), count, count > 0, "add")
    return builder.kernel
