"""Caches. Every one is bounded, and counts its hits and misses."""

from __future__ import annotations

import functools
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])

ENTRIES = 4096
"""The usual capacity."""


class CacheStats(NamedTuple):
    hits: int
    misses: int
    size: int
    """The total cost of its entries; for most caches, their number."""


_LIVING: dict[weakref.ref[Any], str] = {}


def _named(cache: Any, name: str) -> Any:
    _LIVING[weakref.ref(cache, _LIVING.pop)] = name
    return cache


def cache_stats() -> dict[str, CacheStats]:
    """The hits, misses and size of each of Ingle's caches, summed over devices."""
    hits, misses, sizes = Counter[str](), Counter[str](), Counter[str]()
    for reference, name in _LIVING.copy().items():
        if cache := reference():
            found, missed, *_, size = cache.cache_info()
            hits[name] += found
            misses[name] += missed
            sizes[name] += size
    return {name: CacheStats(hits[name], misses[name], sizes[name]) for name in sorted(hits)}


def cached(function: F, capacity: int = ENTRIES, name: str = "") -> F:
    """`function`, remembering its latest results. Each costs 1, so the look-up can stay in C."""
    name = name or f"{function.__module__.removeprefix('ingle.')}.{function.__name__}"
    return _named(functools.lru_cache(capacity)(function), name)  # type: ignore[no-any-return]


class Cache(Generic[K, V]):
    """Keeps the entries that were used last, up to a total cost."""

    def __init__(self, name: str, capacity: int = ENTRIES) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, tuple[K, V, int]] = OrderedDict()
        self._hits = self._misses = self._size = 0
        _named(self, name)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            self._misses += 1
            return None
        self._hits += 1
        self._entries.move_to_end(entry[0])  # The stored key compares by identity, at once.
        return entry[1]

    def put(self, key: K, value: V, cost: int = 1) -> None:
        """Add an entry, or replace the key's."""
        _, _, old_cost = self._entries.pop(key, (key, value, 0))
        self._entries[key] = key, value, cost
        self._size += cost - old_cost
        while self._size > self._capacity and len(self._entries) > 1:
            self._size -= self._entries.popitem(last=False)[1][2]

    def clear(self) -> None:
        self._entries, self._size = OrderedDict(), 0

    def cache_info(self) -> CacheStats:
        return CacheStats(self._hits, self._misses, self._size)
