"""A bounded cache."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the entries that were used last, up to a total weight."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[K, tuple[K, V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(entry[0])  # The stored key compares by identity, at once.
        return entry[1]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if key not in self._entries:
            self._entries[key] = key, value, weight
            self._room -= weight
        while self._room < 0 and len(self._entries) > 1:
            self._room += self._entries.popitem(last=False)[1][2]
