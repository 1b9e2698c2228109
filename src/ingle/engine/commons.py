"""The memory that a device's frozen plans share, so that a step of many shapes needs it once."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from ingle.core.ownership import other_holders_of_each
from ingle.core.signals import WeakValues
from ingle.engine.memory import Allocation, Memory, Storage
from ingle.engine.queue import LazyBuffer


class Lease:
    """Memory that several plans hold through this one reference, so that others can be counted."""

    __slots__ = ("__weakref__", "storage")

    def __init__(self, storage: Storage | None) -> None:
        self.storage = storage


def holders(leases: Iterable[Lease]) -> list[int]:
    return other_holders_of_each(leases, "storage")


class Commons:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._homes: WeakValues[int, Lease] = WeakValues()
        self._tenants: dict[weakref.ref[object], int] = {}
        """The plans in the arena, and how much of it each needs."""
        self._arena: weakref.ref[Lease] | None = None
        self._arena_bytes = 0

    def arena(self, plan: object, nbytes: int) -> Lease:
        """Room for temporaries. Plans run one at a time, and none leaves anything there."""
        arena = self._arena and self._arena()
        if not arena or nbytes > self._arena_bytes:
            self._evict()
            self._memory.release_spare()
            self._arena_bytes = nbytes + nbytes // 8 * bool(arena)  # It has grown, and may again.
            arena = Lease(self._memory.persistent.allocate(self._arena_bytes))
            self._arena = weakref.ref(arena)
        self._tenants[weakref.ref(plan, self._tenants.pop)] = nbytes
        return arena

    def shrink(self) -> None:
        """Give the arena up if the plans that needed most of it are gone."""
        if 2 * max(self._tenants.copy().values(), default=0) < self._arena_bytes:
            self._evict()

    def _evict(self) -> None:
        """The plans find their lease empty, and are frozen again."""
        if arena := self._arena and self._arena():
            arena.storage = None
        self._arena = None
        self._tenants.clear()

    def homes(self, values: Sequence[LazyBuffer]) -> list[Lease]:
        """Where a plan keeps each value that it updates."""
        vacant: dict[int, list[Lease]] = {}
        for home in reversed(self._homes.values()):
            if isinstance(home.storage, Allocation) and holders([home]) == [0]:
                vacant.setdefault(home.storage.nbytes, []).append(home)
        return [self._home(value, vacant.get(value.layout.nbytes, [])) for value in values]

    def _home(self, value: LazyBuffer, vacant: list[Lease]) -> Lease:
        """A vacant home is most likely one that this value has left, for an unfrozen call."""
        known = self._homes.get(id(value.storage))
        home = known or Lease(value.storage)
        is_alone = type(home.storage) is Allocation and holders([home]) == [1]
        is_usable = is_alone and value.layout.is_contiguous
        if vacant and not (known and is_usable):
            return vacant.pop()
        if not is_usable:
            home = Lease(self._memory.persistent.allocate(value.layout.nbytes))
        self._homes.put(id(home.storage), home)
        return home
