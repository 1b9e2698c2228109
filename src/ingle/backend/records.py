"""What a device reports about itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True)
class Stats:
    """Counts of what a device has done since it was opened."""

    kernels_launched: int = 0
    kernels_compiled: int = 0
    host_fallbacks: int = 0
    collectives: int = 0
    round_trips: int = 0


@dataclass(frozen=True)
class PoolUsage:
    """One memory pool's part of a `MemoryUsage`."""

    name: str
    number_allocs: int
    bytes_in_use: int
    bytes_padding: int
    bytes_reserved: int


@dataclass(frozen=True)
class MemoryUsage:
    """The memory that a device's tensors take."""

    pools: tuple[PoolUsage, ...]
    bytes_peak: int
    """The most that was in use at once, since the last `memory_cleanup`."""

    @property
    def number_allocs(self) -> int:
        return sum(pool.number_allocs for pool in self.pools)

    @property
    def bytes_in_use(self) -> int:
        return sum(pool.bytes_in_use for pool in self.pools)

    @property
    def bytes_padding(self) -> int:
        return sum(pool.bytes_padding for pool in self.pools)

    @property
    def bytes_reserved(self) -> int:
        return sum(pool.bytes_reserved for pool in self.pools)
