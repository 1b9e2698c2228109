"""CUDA C to machine code."""

from __future__ import annotations

import dataclasses

from cuda.bindings import nvrtc

from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.runtimes.rtc import RuntimeCompiler, gpu_target
from ingle.runtimes.vendor_api import VendorApi

_AMPERE, _HOPPER = 80, 90
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
"""By compute capability. The others have 99."""


def target_for(capability: int, multiprocessors: int) -> Target:
    halves = [dtypes.float16, dtypes.bfloat16] if capability >= _AMPERE else [dtypes.float16]
    units = "warpgroup" if capability == _HOPPER else "warp" if capability >= _AMPERE else ""
    return dataclasses.replace(
        gpu_target(32, multiprocessors, *halves),
        shared_bytes=_SHARED_KIB.get(capability, 99) << 10,
        starts_early=capability >= _HOPPER,
        matrix_units=units,  # type: ignore[arg-type]
    )


class Nvrtc(RuntimeCompiler):
    api = VendorApi(nvrtc, "nvrtc", "NVRTC")
    _file_name = b"kernel.cu"

    def __init__(self, capability: int) -> None:
        name = f"sm_{capability}{'a' * (capability == _HOPPER)}"  # With warpgroup instructions.
        self._options = [f"--gpu-architecture={name}".encode(), b"--fmad=false"]
        _, major, minor = nvrtc.nvrtcVersion()
        self.toolchain = f"NVRTC {major}.{minor} {self._options}"
