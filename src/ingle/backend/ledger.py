"""Memory accounts for a backend whose library does its own allocation."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from ingle.backend.records import MemoryUsage, PoolUsage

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

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._thread = _Thread()
        self._in_use = self._peak = 0

    def add(self, owner: object, nbytes: int) -> None:
        if id(owner) in self._entries:
            return
        entry = _Entry(owner, self._remove)
        entry.key, entry.nbytes, entry.persistent = id(owner), nbytes, self._thread.persistent
        self._entries[entry.key] = entry
        self._in_use += nbytes
        if self._in_use > self._peak:
            self._peak = self._in_use

    def _remove(self, entry: Any) -> None:
        # This can run inside any allocation, so it takes no lock.
        self._entries.pop(entry.key, None)
        self._in_use -= entry.nbytes

    @contextlib.contextmanager
    def persistent(self) -> Iterator[None]:
        before, self._thread.persistent = self._thread.persistent, True
        try:
            yield
        finally:
            self._thread.persistent = before

    def start_new_peak(self) -> None:
        self._peak = self._in_use

    def usage(self) -> MemoryUsage:
        entries = self._entries.copy().values()

        def pool(name: str, persistent: bool) -> PoolUsage:
            sizes = [entry.nbytes for entry in entries if entry.persistent is persistent]
            return PoolUsage(name, len(sizes), sum(sizes), 0, sum(sizes))

        return MemoryUsage((pool("dynamic", False), pool("persistent", True)), self._peak)
