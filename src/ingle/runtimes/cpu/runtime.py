"""The runtime itself."""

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
from ingle.device.implementations import implements
from ingle.device.records import Hardware
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine, Runtime
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.cpu.blas import OpenBlas, OpenBlasMatmul
from ingle.runtimes.cpu.jit import Jit
from ingle.runtimes.cpu.routines import Argsort, NumpyMatmul
from ingle.runtimes.cpu.workers import Workers, task

_ALIGNMENT = 64
_WORK_IN_A_PIECE = 100_000


class CpuRuntime(Runtime):
    name = "cpu"
    matmul_dtypes = (dtypes.float32, dtypes.float64)
    is_synchronous = True
    shares_memory = True
    can_record = can_overwrite = True
    launch_bytes = 32 << 10

    def __init__(self) -> None:
        self._jit = Jit()
        self._workers = Workers(self._jit)
        self.toolchain = self._jit.toolchain
        features = self._jit.features
        converts_halves = features.get("f16c") or self._jit.triple.startswith(("aarch64", "arm64"))
        self.target = Target(
            vector_bytes=64,  # Two AVX2 registers, so that their latencies overlap.
            parallelism=8 * self._workers.count,
            masks_runs=bool(features.get("avx2")),
            native_halves=frozenset([dtypes.float16] if converts_halves else []),
        )

    @functools.cached_property
    def _blas(self) -> OpenBlas | None:
        return OpenBlas.find(self._jit, self._workers)

    def hardware(self) -> Hardware:
        return host_hardware(f"llvmlite {llvmlite.__version__}")

    def allocate(self, nbytes: int) -> RawBlock | None:
        try:
            array = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError:
            return None
        return RawBlock(-(-array.ctypes.data // _ALIGNMENT) * _ALIGNMENT, array)

    def free(self, block: RawBlock) -> None:
        """The array goes with the block."""

    def foreign_block(self, address: int, owner: Any) -> RawBlock:
        return RawBlock(address, owner)

    def write(self, storage: Storage, array: Array) -> None:
        ctypes.memmove(storage.address, array.ctypes.data, array.nbytes)

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        for storage, array in requests:
            ctypes.memmove(array.ctypes.data, storage.address, array.nbytes)

    def copy(self, target: Storage, source: Storage, nbytes: int) -> None:
        self._workers.copy(target.address, source.address, nbytes)

    def render(self, kernel: Kernel) -> str:
        return llvm.render(kernel)

    def compile(self, source: str) -> bytes:
        return self._jit.compile(source)

    def load(self, binary: bytes, kernel: Kernel) -> Any:
        return self._jit.link(binary, "kernel"), packer(argument_codes(kernel))

    def launcher(self, loaded: Any, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        code, layout = loaded
        pieces = self._workers.pieces(min(geometry.work // _WORK_IN_A_PIECE, geometry.groups))
        head = task(code["kernel"], layout.size, geometry.groups, pieces)
        run, pack, is_shared = self._workers.run, layout.pack, pieces > 1

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = code) -> None:
            run(head + pack(*[buffer.address for buffer in buffers], *scalars, *numbers), is_shared)

        return launch

    def record(self, work: Sequence[Callable[[], None]]) -> Callable[[], None]:
        calls = self._workers.record(work)

        def replay(_: Any = work) -> None:  # The work holds the code that the calls point to.
            for call in calls:
                call()

        return replay


@implements("plan", "cpu", ops.matmul)
def _matmul(engine: Any, call: Call) -> Routine:
    runtime: CpuRuntime = engine.runtime
    return (
        OpenBlasMatmul(call, runtime._blas)
        if runtime._blas
        else NumpyMatmul(call, runtime._workers)
    )


@implements("plan", "cpu", ops.argsort)
def _argsort(engine: Any, call: Call) -> Routine:
    return Argsort(call, engine.runtime._workers)
