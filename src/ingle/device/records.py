"""What a device reports about itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ingle.core.dtypes import DType
from ingle.core.public import public
from ingle.ir.op import Spec


@public("ingle.extension")
@dataclass(slots=True)
class Stats:
    """Counts of what a device has done since it was opened."""

    kernels_launched: int = 0
    kernels_compiled: int = 0
    host_fallbacks: int = 0
    collectives: int = 0
    round_trips: int = 0


@public("ingle.extension")
@dataclass(frozen=True)
class PoolUsage:
    """One memory pool's part of a `MemoryUsage`."""

    name: str
    number_allocs: int
    bytes_in_use: int
    bytes_padding: int
    bytes_reserved: int


@public("ingle.extension")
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

    def __str__(self) -> str:
        lines = [f"{'pool':<12}{'allocations':>12}{'in use':>16}{'padding':>16}{'reserved':>16}"]
        rows: list[tuple[str, PoolUsage | MemoryUsage]] = [(p.name, p) for p in self.pools]
        for name, row in [*rows, ("total", self)]:
            sizes = (row.bytes_in_use, row.bytes_padding, row.bytes_reserved)
            lines.append(f"{name:<12}{row.number_allocs:>12}" + "".join(f"{n:>16,}" for n in sizes))
        return "\n".join([*lines, f"peak: {self.bytes_peak:,} bytes"])


@public("ingle.extension")
@dataclass(frozen=True)
class DTypeUsage:
    """What a device can do with a dtype."""

    storage: bool
    """Tensors can hold it."""
    arithmetic: bool
    """Ops compute with it, perhaps by way of a wider dtype."""
    accelerated: bool = False
    """Matrix units, such as tensor cores, multiply it."""
    keeps_subnormals: bool = True
    """False if arithmetic may take or give zero for a subnormal number, as some GPUs' does."""


@public("ingle.extension")
@dataclass(frozen=True)
class Hardware:
    """What a device runs on."""

    name: str
    kind: Literal["cpu", "gpu", "other"]
    """A software adapter is a "cpu"."""
    memory_bytes: int | None = None
    driver: str = ""
    """The library or driver in use, with its version."""


@public("ingle.extension")
@dataclass(frozen=True)
class PerformanceStats:
    """The best rates that ordinary ops reached on a device."""

    bytes_per_second: float
    """Read and written by an elementwise op."""
    flops: Mapping[DType, float]
    """Of a square matmul: in float32, and in each accelerated float dtype."""
    launch_seconds: float
    """The cost of one tiny op, from the call to its end."""


Place = tuple[int, int]
"""Where memory is, in DLPack's terms: a device type and an index."""

HOST: Place = (1, 0)
CUDA, ROCM = 2, 10


class Memory(NamedTuple):
    """A value's bytes, as they pass between libraries."""

    address: int
    """Of the element whose indices are all 0."""
    spec: Spec
    strides: tuple[int, ...]
    """In elements."""
    place: Place
    owner: Any
    """The bytes are valid for as long as this is held."""
    read_only: bool = False
