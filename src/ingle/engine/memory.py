"""The caching allocator. A freed block is kept for the next request in its size class."""

from __future__ import annotations

import bisect
import contextlib
import gc
import itertools
import operator
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from ingle.core.cache import cached
from ingle.core.errors import OutOfMemoryError
from ingle.device.ledger import Ledger
from ingle.device.records import MemoryUsage, PoolUsage

TEMPORARY_SLACK = 32
_SMALLEST = 256
_SPARE_ALLOWANCE = 64 << 20
_size_of, _nbytes_of = operator.attrgetter("size"), operator.attrgetter("nbytes")


class Allocator(ABC):
    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A block with an `address`, aligned to 64 bytes, or `None` if there is no room."""

    @abstractmethod
    def free(self, block: Any) -> None:
        """Free a block, once the work that was started on it is done."""


class Storage:
    """A block's bytes from `offset` on. This base class is a view, which keeps `owner` alive."""

    __slots__ = ("address", "block", "offset", "owner")

    def __init__(self, block: Any, offset: int, owner: Any) -> None:
        self.block, self.offset, self.owner = block, offset, owner
        self.address = block.address + offset

    def window(self, offset: int) -> Storage:
        return Storage(self.block, self.offset + offset, self.owner or self)


class _SizeClass:
    __slots__ = ("pool", "reserved", "size", "spare", "used_at", "was_trimmed")

    def __init__(self, pool: Pool, size: int) -> None:
        self.pool, self.size = pool, size
        self.spare: dict[int, _PooledBlock] = {}
        """By address. The last to come back is the first to go."""
        self.reserved: set[_PooledBlock] = set()
        """Every block. Held here, or the cycle collector could finalize a pooled block."""
        self.used_at = 0
        self.was_trimmed = False


class _PooledBlock:
    """It keeps its finalizer from one allocation to the next, which saves making one each time."""

    __slots__ = ("block", "nbytes", "release", "size_class")

    def __init__(self, block: Any, size_class: _SizeClass) -> None:
        self.block, self.size_class, self.nbytes = block, size_class, 0
        self.release = partial(size_class.pool.memory.freed.append, self)


class Allocation(Storage):
    """A whole block, which returns to its pool when the last reference goes."""

    __slots__ = ("__del__", "nbytes")  # As in `signals.Finalized`.

    def __init__(self, block: Any, nbytes: int, release: partial[None]) -> None:
        self.block, self.address, self.offset, self.owner = block, block.address, 0, None
        self.nbytes, self.__del__ = nbytes, release


def _rounded_up(nbytes: int) -> int:
    """A request's size class. There are eight to each doubling, so padding is under an eighth."""
    step = max(1 << max(nbytes.bit_length() - 4, 0), _SMALLEST)
    return max(-(-nbytes // step), 1) * step


class Pool:
    def __init__(self, memory: Memory, name: str, exact: bool = False) -> None:
        self.memory, self.name, self.exact = memory, name, exact
        self.classes: dict[int, _SizeClass] = {}
        self._ascending: list[_SizeClass] = []
        self.in_use = 0
        self._size_class = cached(self._class_for, name="size classes")
        self._clock = 0

    def allocate(
        self, nbytes: int, slack: int = 1, address: int | None = None, is_temporary: bool = False
    ) -> Allocation:
        """The spare block at `address` comes first, and one up to `slack` times too large last.

        A temporary has more slack if its size's blocks were trimmed. A model with many sizes of
        activations would otherwise free and allocate them all in each step.
        """
        memory = self.memory
        if memory.freed:
            memory.take_back()
        size_class = self._size_class(nbytes)
        if not size_class.spare:
            slack = TEMPORARY_SLACK if is_temporary and size_class.was_trimmed else slack
            size_class = self._with_a_spare(size_class, slack) if slack > 1 else size_class
        spare = size_class.spare
        if address in spare:
            pooled = spare.pop(address)
        else:
            pooled = spare.popitem()[1] if spare else self._grow(size_class, nbytes)
        size_class.used_at, pooled.nbytes = self._clock, nbytes
        self.in_use += nbytes
        if memory.dynamic.in_use + memory.persistent.in_use + memory.ledger.in_use > memory.peak:
            memory.ledger.remove_freed()
            memory.peak = max(memory.peak, memory.in_pools() + memory.ledger.in_use)
        return Allocation(pooled.block, nbytes, pooled.release)

    def _class_for(self, nbytes: int) -> _SizeClass:
        size = max(-(-nbytes // _SMALLEST), 1) * _SMALLEST if self.exact else _rounded_up(nbytes)
        if size not in self.classes:
            self.classes[size] = _SizeClass(self, size)
            bisect.insort(self._ascending, self.classes[size], key=_size_of)
        return self.classes[size]

    def _with_a_spare(self, least: _SizeClass, slack: int) -> _SizeClass:
        """The best fit, or else `least`."""
        start = bisect.bisect(self._ascending, least.size, key=_size_of)
        for larger in itertools.islice(self._ascending, start, None):
            if larger.size > slack * least.size:
                break
            if larger.spare:
                return larger
        return least

    def _grow(self, size_class: _SizeClass, nbytes: int) -> _PooledBlock:
        self._clock += 1
        self.trim(max(self.memory.peak, _SPARE_ALLOWANCE))
        pooled = _PooledBlock(self.memory.allocate_block(size_class.size, nbytes), size_class)
        size_class.reserved.add(pooled)
        return pooled

    def trim(self, allowance: int) -> None:
        """Free spare blocks, least recently used sizes first, until `allowance` bytes are left."""
        spare = sum(len(each.spare) * each.size for each in self.classes.values())
        if spare <= allowance:
            return
        for size_class in sorted(self.classes.values(), key=lambda each: each.used_at):
            while size_class.spare and spare > allowance:
                size_class.reserved.remove(pooled := size_class.spare.popitem()[1])
                del pooled.release  # It refers back to `pooled`, which would outlive this.
                self.memory.allocator.free(pooled.block)
                spare -= size_class.size
                size_class.was_trimmed = allowance > 0

    def usage(self) -> PoolUsage:
        classes = self.classes.values()
        taken = [(len(each.reserved) - len(each.spare), each.size) for each in classes]
        return PoolUsage(
            self.name,
            number_allocs=sum(count for count, _ in taken),
            bytes_in_use=self.in_use,
            bytes_padding=sum(count * size for count, size in taken) - self.in_use,
            bytes_reserved=sum(len(each.reserved) * each.size for each in classes),
        )


class _PoolChoice(threading.local):
    is_persistent = False


class Memory:
    """A device's pools. The persistent one pads nothing, for tensors that will live long."""

    def __init__(self, allocator: Allocator, device: str) -> None:
        self.allocator, self._device = allocator, device
        self.dynamic = Pool(self, "dynamic")
        self.persistent = Pool(self, "persistent", exact=True)
        self.peak = 0
        self.freed: deque[_PooledBlock] = deque()
        """Blocks whose allocations have died, in any thread."""
        self.ledger = Ledger(self.in_pools)
        """What the device holds outside the pools: on cpu, NumPy's results."""
        self._choice = _PoolChoice()

    def in_pools(self) -> int:
        """It needs no lock."""
        freed = sum(map(_nbytes_of, self.freed.copy())) if self.freed else 0
        return self.dynamic.in_use + self.persistent.in_use - freed

    def take_back(self) -> None:
        """Return the `freed` blocks to their pools. A finalizer can't: it runs without the lock."""
        freed = self.freed
        while freed:
            pooled = freed.popleft()
            pooled.size_class.pool.in_use -= pooled.nbytes
            pooled.size_class.spare[pooled.block.address] = pooled

    @property
    def pool(self) -> Pool:
        return self.persistent if self._choice.is_persistent else self.dynamic

    @contextlib.contextmanager
    def persistently(self) -> Iterator[None]:
        before, self._choice.is_persistent = self._choice.is_persistent, True
        try:
            yield
        finally:
            self._choice.is_persistent = before

    def allocate_block(self, size: int, wanted: int) -> Any:
        block = self.allocator.allocate(size)
        if block is None:
            gc.collect()
            self.release_spare()
            block = self.allocator.allocate(size)
        if block is None:
            usage = self.usage()
            raise OutOfMemoryError(
                f"{self._device} has no room for {wanted:,} bytes; its tensors use "
                f"{usage.bytes_in_use:,} of the {usage.bytes_reserved:,} that it holds"
            )
        return block

    def release_spare(self) -> None:
        self.take_back()
        self.dynamic.trim(0)
        self.persistent.trim(0)

    def clean_up(self) -> None:
        self.release_spare()
        self.ledger.start_new_peak()
        self.peak = self.in_pools() + self.ledger.in_use

    def usage(self) -> MemoryUsage:
        self.take_back()
        return MemoryUsage((self.dynamic.usage(), self.persistent.usage()), self.peak)
