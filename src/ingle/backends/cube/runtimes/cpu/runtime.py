"""The runtime itself."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import llvmlite
import numpy as np

from ingle.backend.host_memory import host_hardware
from ingle.backend.records import Hardware
from ingle.backend.settings import Settings
from ingle.backends.cube.kernel.ir import Geometry, Kernel
from ingle.backends.cube.kernel.target import Target
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.render import llvm
from ingle.backends.cube.render.arguments import argument_codes, packer
from ingle.backends.cube.runtime import Launch, Routine, Runtime
from ingle.backends.cube.runtimes.cpu.blas import OpenBlas, SharedMatmul
from ingle.backends.cube.runtimes.cpu.blocks import Block
from ingle.backends.cube.runtimes.cpu.jit import Jit
from ingle.backends.cube.runtimes.cpu.routines import Argsort, Matmul
from ingle.backends.cube.runtimes.cpu.workers import Workers
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.ir import ops
from ingle.ir.op import Call

_ALIGNMENT = 64
_WORK_IN_A_PIECE = 100_000
_PIECES_PER_THREAD = 8


class CpuRuntime(Runtime):
    name = "cpu"
    matmul_dtypes = (dtypes.float32, dtypes.float64)
    is_synchronous = True
    shares_memory = True

    def __init__(self) -> None:
        self._jit = Jit()
        self._workers = Workers(self._jit)
        self.toolchain = self._jit.toolchain
        features = self._jit.features
        converts_halves = features.get("f16c") or self._jit.triple.startswith(("aarch64", "arm64"))
        self.target = Target(
            vector_bytes=64,  # Two AVX2 registers, so that their latencies overlap.
            parallelism=8 * self._workers.count,
            native_halves=frozenset([dtypes.float16] if converts_halves else []),
        )

    @functools.cached_property
    def _blas(self) -> OpenBlas | None:
        return OpenBlas.find(self._jit, self._workers)

    def hardware(self) -> Hardware:
        return host_hardware(f"llvmlite {llvmlite.__version__}")

    def allocate(self, nbytes: int) -> Block | None:
        try:
            array = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError:
            return None
        return Block(-(-array.ctypes.data // _ALIGNMENT) * _ALIGNMENT, array)

    def free(self, block: Block) -> None:
        """The array goes with the block."""

    def foreign_block(self, address: int, owner: Any) -> Block:
        return Block(address, owner)

    def write(self, storage: Storage, array: Array) -> None:
        ctypes.memmove(storage.address, array.ctypes.data, array.nbytes)

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        for storage, array in requests:
            ctypes.memmove(array.ctypes.data, storage.address, array.nbytes)

    def copy(self, target: Storage, source: Storage, nbytes: int) -> None:
        ctypes.memmove(target.address, source.address, nbytes)

    def render(self, kernel: Kernel) -> str:
        return llvm.render(kernel)

    def compile(self, source: str) -> bytes:
        return self._jit.compile(source)

    def load(self, binary: bytes, kernel: Kernel) -> Any:
        return self._jit.link(binary, "kernel"), packer(argument_codes(kernel)).pack

    def launcher(self, loaded: Any, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        pieces = min(geometry.work // _WORK_IN_A_PIECE, _PIECES_PER_THREAD * self._workers.count)
        run = self._workers.runner(loaded[0]["kernel"], geometry.groups, pieces)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            run(loaded[1](*[buffer.address for buffer in buffers], *scalars, *numbers))

        return launch

    def routine(self, call: Call, settings: Settings) -> Routine | None:
        if call.op is ops.matmul:
            return SharedMatmul(call, self._blas) if self._blas else Matmul(call)
        return Argsort(call) if call.op is ops.argsort else None
