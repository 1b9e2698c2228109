"""Lays buffers out in one block, sharing room between those that never live at the same time."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import NamedTuple

_ALIGNMENT = 256


class Lifetime(NamedTuple):
    start: int
    end: int
    """The last step that uses it."""
    nbytes: int


def lay_out(lifetimes: Mapping[int, Lifetime]) -> tuple[dict[int, int], int]:
    """Each buffer's offset, and the size in all. Each in turn takes the first gap."""
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for key, (start, end, nbytes) in sorted(lifetimes.items(), key=lambda item: item[1].start):
        live = [each for each in live if each[2] >= start]
        size, offset = -(-nbytes // _ALIGNMENT) * _ALIGNMENT, 0
        for low, high, _ in live:
            if low - offset >= size:
                break
            offset = high
        bisect.insort(live, (offset, offset + size, end))
        offsets[key], total = offset, max(total, offset + size)
    return offsets, total
