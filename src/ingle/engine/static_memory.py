"""The memory that a device's static plans share, so that a step with many shapes needs it once."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from ingle.core.ownership import other_holders
from ingle.core.signals import WeakValues
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Allocation, Memory, Storage


class SharedBuffer:
    """Storage that several plans use. They count as one holder, so a tensor's hold shows."""

    __slots__ = ("__weakref__", "storage")

    def __init__(self, storage: Storage | None) -> None:
        self.storage = storage

    @property
    def holders(self) -> int:
        """How many tensors and views hold its storage."""
        return other_holders(self, "storage")


class StaticMemory:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._state_buffers: WeakValues[int, SharedBuffer] = WeakValues()
        self._plans: dict[weakref.ref[object], int] = {}
        """The plans that use the arena, and how many bytes of it each needs."""
        self._arena: weakref.ref[SharedBuffer] | None = None
        self._arena_bytes = 0

    def arena(self, plan: object, nbytes: int) -> SharedBuffer:
        """One block for all plans' temporaries: they run one at a time, and leave nothing there."""
        arena = self._arena and self._arena()
        if not arena or nbytes > self._arena_bytes:
            self._evict()
            self._memory.release_spare()
            self._arena_bytes = nbytes + nbytes // 8 * bool(arena)  # If it grows, leave headroom.
            arena = SharedBuffer(self._memory.persistent.allocate(self._arena_bytes))
            self._arena = weakref.ref(arena)
        self._plans[weakref.ref(plan, self._plans.pop)] = nbytes
        return arena

    def shrink(self) -> None:
        """Free the arena if the plans that needed most of it are gone."""
        if 2 * max(self._plans.copy().values(), default=0) < self._arena_bytes:
            self._evict()

    def _evict(self) -> None:
        """Free the arena. Each plan finds it gone at its next call, and is built again."""
        if arena := self._arena and self._arena():
            arena.storage = None
        self._arena = None
        self._plans.clear()

    def holds(self, storage: Storage) -> bool:
        """Whether it is one of the state buffers."""
        return self._state_buffers.get(id(storage)) is not None

    def state_buffers(self, values: Sequence[LazyBuffer]) -> list[SharedBuffer]:
        """A fixed buffer for each value that a plan updates: if possible, the one that it is in."""
        unused: dict[int, list[SharedBuffer]] = {}
        for buffer in reversed(self._state_buffers.values()):
            if isinstance(buffer.storage, Allocation) and buffer.holders == 0:
                unused.setdefault(buffer.storage.nbytes, []).append(buffer)
        return [self._state_buffer(value, unused.get(value.layout.nbytes, [])) for value in values]

    def _state_buffer(self, value: LazyBuffer, unused: list[SharedBuffer]) -> SharedBuffer:
        """An unused buffer comes before a new one: the value probably left it in a queued call."""
        known = self._state_buffers.get(id(value.storage))
        buffer = known or SharedBuffer(value.storage)
        is_alone = type(buffer.storage) is Allocation and buffer.holders == 1
        is_usable = is_alone and value.layout.is_contiguous
        if unused and not (known and is_usable):
            return unused.pop()
        if not is_usable:
            buffer = SharedBuffer(self._memory.persistent.allocate(value.layout.nbytes))
        self._state_buffers.put(id(buffer.storage), buffer)
        return buffer
