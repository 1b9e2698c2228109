"""CUDA C to machine code. This needs no GPU."""

from __future__ import annotations

from cuda.bindings import nvrtc

from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.core.errors import DeviceError

_AMPERE = 80


def target_for(capability: int, multiprocessors: int) -> Target:
    halves = [dtypes.float16, dtypes.bfloat16] if capability >= _AMPERE else [dtypes.float16]
    added = (dtypes.int32, dtypes.uint32, dtypes.uint64, dtypes.float32, dtypes.float64)
    maximised = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
    return Target(
        vector_bytes=16,
        threads=512,
        subgroup=32,
        parallelism=multiprocessors * 1024,
        native_halves=frozenset(halves),
        native_math=True,
        atomics=frozenset(
            [*(("add", each) for each in added), *(("max", each) for each in maximised)]
        ),
    )


class Nvrtc:
    def __init__(self, capability: int) -> None:
        # Contraction would make a fused result differ from the unfused one.
        self._options = [f"--gpu-architecture=sm_{capability}".encode(), b"--fmad=false"]
        _, major, minor = nvrtc.nvrtcVersion()
        self.toolchain = f"NVRTC {major}.{minor} {self._options}"

    def compile(self, source: str) -> bytes:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(self._options), self._options)
            if status:
                log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
                nvrtc.nvrtcGetProgramLog(program, log)
                raise DeviceError(f"NVRTC reports {status.name}:\n{log.decode()[:-1]}")
            binary = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
            nvrtc.nvrtcGetCUBIN(program, binary)
            return binary
        finally:
            nvrtc.nvrtcDestroyProgram(program)
