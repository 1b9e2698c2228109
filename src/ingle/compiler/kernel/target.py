"""What kernels may assume of the hardware."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ingle.core.dtypes import DType

LINE_BYTES = 64
"""Of a CPU's cache."""


@dataclass(frozen=True)
class Target:
    """A kernel runs as many groups of threads, and each thread works on a vector of lanes.

    A CPU has groups of one thread, with wide vectors. A GPU has many threads with short ones.
    """

    vector_bytes: int
    threads: int = 1
    """The most that a group may have."""
    subgroup: int = 1
    """The warp size: how many threads can exchange values without shared memory."""
    parallelism: int = 1
    """How many threads it takes to keep the device busy."""
    max_buffers: int = 96
    binding_bytes: int = 0
    """If set, a buffer counts against `max_buffers` once for each piece of this size."""
    waits_for_groups: bool = False
    """A group that has started keeps running, so another may wait for what it will write."""
    masks_runs: bool = False
    """The CPU has masked vector loads and stores, for lanes of 4 bytes or more."""
    register_bytes: int = 16
    registers: int = 16
    """The width of a CPU's vector registers, and their number."""
    mask_registers: bool = False
    """The CPU has AVX-512, so a masked access of any dtype is quick, and so is `lookup`."""
    fuses_multiply_add: bool = False
    """The CPU's `fma` rounds once."""
    native_halves: frozenset[DType] = frozenset()
    """The half types that the renderer converts itself."""
    native_math: bool = False
    """Whether the renderer's own exp, log, tanh and erf beat the ones in the kernel library."""
    atomics: frozenset[tuple[str, DType]] = frozenset()
    """The atomic operations, "add" and "max", that the device has for each dtype."""
    shared_bytes: int = 16 << 10
    """The most scratch memory that a group may have."""
    matrix_units: Literal["", "warp", "warpgroup"] = ""
    """The widest kind of NVIDIA's tensor-core instructions that it has."""
    starts_early: bool = False
    """A kernel that asks to may start before the one ahead of it has ended."""

    @property
    def is_gpu(self) -> bool:
        return self.threads > 1
