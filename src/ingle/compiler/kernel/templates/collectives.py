"""Scans and totals over the threads of a group. They combine values in a fixed order."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import Join
from ingle.core.dtypes import DType, int32

_EMULATED_SUBGROUP = 16


class GroupScan:
    """For values of 4 bytes or more. Every thread of the group must reach each call."""

    def __init__(self, builder: Builder, threads: int, dtype: DType) -> None:
        self._builder, self._has_shuffles = builder, builder.target.subgroup > 1
        self._width = min(builder.target.subgroup, threads)
        if not self._has_shuffles:
            self._width = _EMULATED_SUBGROUP
        self._subgroups = threads // self._width
        self._shared = builder.shared(dtype, self._subgroups if self._has_shuffles else threads)
        self._x = builder.place("x", int32)
        self._lane = self._x & (self._width - 1)

    def _from_below(self, value: Register, distance: int) -> Register:
        """The value of the thread `distance` before this one, if that is in the same subgroup."""
        builder = self._builder
        if self._has_shuffles:
            return builder.emit("shuffle_up", value.dtype, value, attr=distance)
        builder.do("barrier")
        builder.store(self._shared, self._x, value)
        builder.do("barrier")
        return builder.load(self._shared, (self._x - distance).at_least(0))

    def scan(
        self,
        value: Register,
        join: Join,
        identity: Register,
        reaches: tuple[Register, Register] | None = None,
    ) -> tuple[Register, Register]:
        """The join of the earlier threads' values, and that of all.

        For a segmented scan, `reaches` says how many earlier threads end in the segment in which
        this one starts, and how many in the one in which it ends. The total then means nothing.
        """
        builder, x, lane = self._builder, self._x, self._lane
        from_start, from_end = reaches or (x, x)
        limit = lane.at_most(from_end) if reaches else lane
        for distance in (1 << bit for bit in range(self._width.bit_length() - 1)):
            joined = join(self._from_below(value, distance), value)
            value = (limit >= distance).select(joined, value)
        within = ((lane > 0) & (from_start > 0)).select(self._from_below(value, 1), identity)
        builder.do("barrier")
        subgroup = x >> (self._width.bit_length() - 1)
        builder.store(self._shared, subgroup, value, lane.eq(self._width - 1))
        builder.do("barrier")
        before = total = identity
        for number in range(self._subgroups):
            part = builder.load(self._shared, x.like(number))
            gap = x - ((number + 1) * self._width - 1)
            total = join(total, part)
            if reaches:
                is_joined = (gap > 0) & (gap <= from_start)
                before = is_joined.select(join(before, part), before)
            else:
                before = (gap > 0).select(total, before)
        return join(before, within), total

    def total(self, value: Register, join: Join, identity: Register) -> Register:
        return self.scan(value, join, identity)[1]
