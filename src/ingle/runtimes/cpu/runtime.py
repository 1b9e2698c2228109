"""The cpu runtime."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite
import numpy as np

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.render import llvm
from ingle.compiler.render.arguments import argument_codes, packer
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.device.host_memory import host_hardware
from ingle.device.records import Hardware
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.cpu.control import CpuControlFlow
from ingle.runtimes.cpu.jit import Jit
from ingle.runtimes.cpu.workers import Workers, task

_ALIGNMENT = 64
_WORK_IN_A_PIECE = 100_000


def target_for(jit: Jit, threads: int) -> Target:
    features = jit.features
    is_arm = jit.triple.startswith(("aarch64", "arm64"))
    converts_halves = features.get("f16c") or is_arm
    has_avx512 = all(features.get(f"avx512{each}") for each in ("f", "bw", "dq", "vl"))
    return Target(
        vector_bytes=64,  # Two AVX2 registers or four of NEON's, so that their latencies overlap.
        parallelism=8 * threads,
        shared_bytes=256 << 10,  # On a worker's stack, which has 512 KiB on macOS.
        masks_runs=bool(features.get("avx2")),
        native_halves=frozenset([dtypes.float16] if converts_halves else []),
        register_bytes=64 if has_avx512 else 32 if features.get("avx") else 16,
        registers=32 if has_avx512 or is_arm else 16,
        mask_registers=has_avx512,
        fuses_multiply_add=bool(features.get("fma") or is_arm),
    )


class CpuRuntime(Runtime):
    name = "cpu"
    matmul_dtypes = (dtypes.float32, dtypes.float64)
    is_synchronous = True
    shares_memory = True
    can_record = can_overwrite = compiles_in_parallel = True
    launch_bytes = 32 << 10

    def __init__(self) -> None:
        self.jit = Jit()
        self.workers = Workers(self.jit)
        self.toolchain = self.jit.toolchain
        self.target = target_for(self.jit, self.workers.count)

    def hardware(self) -> Hardware:
        return host_hardware(f"llvmlite {llvmlite.__version__}")

    def allocate(self, nbytes: int) -> RawBlock | None:
        try:
            array = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError:
            return None
        return RawBlock(-(-array.ctypes.data // _ALIGNMENT) * _ALIGNMENT, array)

    def free(self, block: RawBlock) -> None:
        """The memory is freed with the block's array."""

    def foreign_block(self, address: int, owner: Any) -> RawBlock:
        return RawBlock(address, owner)

    def write(self, storage: Storage, array: Array) -> None:
        ctypes.memmove(storage.address, array.ctypes.data, array.nbytes)

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        for storage, array in requests:
            ctypes.memmove(array.ctypes.data, storage.address, array.nbytes)

    def copy(self, target: Storage, source: Storage, nbytes: int) -> None:
        self.workers.copy(target.address, source.address, nbytes)

    def render(self, kernel: Kernel) -> str:
        return llvm.render(kernel)

    def compile(self, source: str) -> bytes:
        return self.jit.compile(source)

    def load(self, binary: bytes, kernel: Kernel) -> Any:
        return self.jit.link(binary, "kernel"), packer(argument_codes(kernel))

    def launcher(self, loaded: Any, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        code, layout = loaded
        pieces = self.workers.pieces(min(geometry.work // _WORK_IN_A_PIECE, geometry.groups))
        head = task(code["kernel"], layout.size, geometry.groups, pieces)
        run, pack, is_parallel = self.workers.run, layout.pack, pieces > 1

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = code) -> None:
            run(
                head + pack(*[buffer.address for buffer in buffers], *scalars, *numbers),
                is_parallel,
            )

        return launch

    @functools.cached_property
    def control_flow(self) -> CpuControlFlow:  # type: ignore[override]
        return CpuControlFlow(self.workers, self.jit)

    def record(self, work: Sequence[Callable[[], None]]) -> Callable[[], None]:
        calls = self.workers.record(work)

        def replay(_: Any = work) -> None:  # Hold `work`: it keeps the kernels' code loaded.
            for call in calls:
                call()

        return replay
