"""HIP C to machine code."""

from __future__ import annotations

from typing import Any

from hip import hip, hiprtc

from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.runtimes.rtc import RuntimeCompiler, gpu_target
from ingle.runtimes.vendor_api import VendorApi

HIP_PRELUDE = """\
#define shuffle(value, mask) __shfl_xor(value, mask)
#define shuffle_up(value, distance) __shfl_up(value, distance)
#define native_exp2 exp2f
__device__ inline unsigned short pack_float16(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}
__device__ inline float unpack_float16(unsigned short h) {
  return __builtin_bit_cast(_Float16, h);
}
"""


def target_for(warp_size: int, multiprocessors: int) -> Target:
    """A warp has 64 threads on Instinct GPUs, and 32 on most Radeons."""
    return gpu_target(warp_size, multiprocessors, dtypes.float16)


class Hiprtc(RuntimeCompiler):
    api = VendorApi(hiprtc, "hiprtc", "HIPRTC", GetCUBIN="GetCode", GetCUBINSize="GetCodeSize")
    _file_name = b"kernel.hip"

    def __init__(self, architecture: str) -> None:
        """`architecture` is as HIP names it, such as "gfx942:sramecc+:xnack-"."""
        self._options = [f"--offload-arch={architecture}".encode(), b"-ffp-contract=off"]
        _, version = hip.hipRuntimeGetVersion()  # HIPRTC's own number is the same in every release.
        self.toolchain = f"HIPRTC of HIP {version} {self._options}"

    def _destroy(self, program: Any) -> None:
        super()._destroy(program.createRef())
