"""HIP C to machine code. This needs no GPU."""

from __future__ import annotations

from hip import hip, hiprtc

from ingle.compiler.kernel.target import Target
from ingle.compiler.render.cuda import Dialect
from ingle.core import dtypes
from ingle.core.errors import DeviceError

HIP = Dialect("""\
#define shuffle(value, mask) __shfl_xor(value, mask)
__device__ inline unsigned short pack_float16(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}
__device__ inline float unpack_float16(unsigned short h) {
  return __builtin_bit_cast(_Float16, h);
}
""")


def target_for(warp_size: int, multiprocessors: int) -> Target:
    """A warp has 64 threads on Instinct GPUs, and 32 on most Radeons."""
    added = (dtypes.int32, dtypes.uint32, dtypes.uint64, dtypes.float32, dtypes.float64)
    maximised = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
    return Target(
        vector_bytes=16,
        threads=512,
        subgroup=warp_size,
        parallelism=multiprocessors * 1024,
        native_halves=frozenset([dtypes.float16]),
        native_math=True,
        atomics=frozenset(
            [*(("add", each) for each in added), *(("max", each) for each in maximised)]
        ),
    )


class Hiprtc:
    def __init__(self, architecture: str) -> None:
        """`architecture` is as HIP names it, such as "gfx942:sramecc+:xnack-"."""
        # Contraction would make a fused result differ from the unfused one.
        self._options = [f"--offload-arch={architecture}".encode(), b"-ffp-contract=off"]
        _, version = hip.hipRuntimeGetVersion()  # HIPRTC's own number is the same in every release.
        self.toolchain = f"HIPRTC of HIP {version} {self._options}"

    def compile(self, source: str) -> bytes:
        _, program = hiprtc.hiprtcCreateProgram(source.encode(), b"kernel.hip", 0, [], [])
        try:
            (status,) = hiprtc.hiprtcCompileProgram(program, len(self._options), self._options)
            if status:
                log = bytearray(hiprtc.hiprtcGetProgramLogSize(program)[1] + 1)
                hiprtc.hiprtcGetProgramLog(program, log)
                text = log.partition(b"\0")[0].decode(errors="replace")
                raise DeviceError(f"HIPRTC reports {status.name}:\n{text}")
            binary = bytearray(hiprtc.hiprtcGetCodeSize(program)[1])
            hiprtc.hiprtcGetCode(program, binary)
            return bytes(binary)
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())
