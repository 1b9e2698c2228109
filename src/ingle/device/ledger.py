"""Memory accounts for a backend whose library does its own allocation."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ingle.device.records import MemoryUsage, PoolUsage

SMALLEST_COUNTED = 4096
"""In bytes. Counting a smaller result would cost as much as computing it."""


class _Entry(weakref.ref[Any]):
    __slots__ = ("key", "nbytes", "persistent")
    key: int
    nbytes: int
    persistent: bool


class _Thread(threading.local):
    persistent = False


class Ledger:
    """Counts each allocation until its owner is freed."""

    def __init__(self, others: Callable[[], int] = int) -> None:
        """`others` gives the bytes in use that it doesn't count, which are part of its peak."""
        self._others = others
        self._entries: dict[int, _Entry] = {}
        self._freed: deque[_Entry] = deque()
        """The weakref callback is this queue's `append`: one in Python could swallow Ctrl-C."""
        self._thread = _Thread()
        self.in_use = self._peak = 0

    def add(self, owner: object, nbytes: int) -> None:
        if self._freed:
            self.remove_freed()
        if (known := self._entries.get(id(owner))) and known() is owner:
            return
        entry = _Entry(owner, self._freed.append)
        entry.key, entry.nbytes, entry.persistent = id(owner), nbytes, self._thread.persistent
        self._entries[entry.key] = entry
        self.in_use += nbytes
        self._peak = max(self._peak, self.in_use + self._others())

    def remove_freed(self) -> None:
        while self._freed:
            try:
                entry = self._freed.popleft()
            except IndexError:  # Another thread took it.
                return
            self.in_use -= entry.nbytes
            if self._entries.get(entry.key) is entry:
                del self._entries[entry.key]

    @contextlib.contextmanager
    def persistent(self) -> Iterator[None]:
        before, self._thread.persistent = self._thread.persistent, True
        try:
            yield
        finally:
            self._thread.persistent = before

    def start_new_peak(self) -> None:
        self.remove_freed()
        self._peak = self.in_use

    def usage(self) -> MemoryUsage:
        self.remove_freed()
        entries = self._entries.copy().values()

        def pool(name: str, persistent: bool) -> PoolUsage:
            sizes = [entry.nbytes for entry in entries if entry.persistent is persistent]
            return PoolUsage(name, len(sizes), sum(sizes), 0, sum(sizes))

        return MemoryUsage((pool("dynamic", False), pool("persistent", True)), self._peak)
