"""CUDA C to machine code."""

from __future__ import annotations

from cuda.bindings import nvrtc

from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.runtimes.rtc import RuntimeCompiler, gpu_target
from ingle.runtimes.vendor_api import VendorApi

_AMPERE = 80


def target_for(capability: int, multiprocessors: int) -> Target:
    halves = [dtypes.float16, dtypes.bfloat16] if capability >= _AMPERE else [dtypes.float16]
    return gpu_target(32, multiprocessors, *halves)


class Nvrtc(RuntimeCompiler):
    api = VendorApi(nvrtc, "nvrtc", "NVRTC")
    _file_name = b"kernel.cu"

    def __init__(self, capability: int) -> None:
        self._options = [f"--gpu-architecture=sm_{capability}".encode(), b"--fmad=false"]
        _, major, minor = nvrtc.nvrtcVersion()
        self.toolchain = f"NVRTC {major}.{minor} {self._options}"
