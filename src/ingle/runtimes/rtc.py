"""What NVRTC and HIPRTC share: from generated C++ to machine code. Neither needs a GPU."""

from __future__ import annotations

from typing import Any

from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import DeviceError
from ingle.runtimes.vendor_api import VendorApi

_ATOMICS = {
    "add": (dtypes.int32, dtypes.uint32, dtypes.uint64, dtypes.float32, dtypes.float64),
    "max": (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64),
}


def gpu_target(warp_size: int, multiprocessors: int, *native_halves: DType) -> Target:
    return Target(
        vector_bytes=16,
        threads=512,
        subgroup=warp_size,
        parallelism=multiprocessors * 1024,
        native_halves=frozenset(native_halves),
        waits_for_groups=True,
        native_math=True,
        shared_bytes=48 << 10,
        atomics=frozenset((op, dtype) for op, some in _ATOMICS.items() for dtype in some),
    )


class RuntimeCompiler:
    """The options must turn contraction off, or a fused result would differ from an unfused one."""

    api: VendorApi
    toolchain: str
    _file_name: bytes
    _options: list[bytes]

    def compile(self, source: str) -> bytes:
        api, options = self.api, self._options
        program = api.CreateProgram(source.encode(), self._file_name, 0, [], [])
        try:
            (status,) = api.unchecked("CompileProgram")(program, len(options), options)
            if status:
                log = bytearray(api.GetProgramLogSize(program) + 1)
                api.GetProgramLog(program, log)
                text = log.partition(b"\0")[0].decode(errors="replace")
                raise DeviceError(f"{api.title} reports {status.name}:\n{text}")
            binary = bytearray(api.GetCUBINSize(program))
            api.GetCUBIN(program, binary)
            return bytes(binary)
        finally:
            self._destroy(program)

    def _destroy(self, program: Any) -> None:
        self.api.unchecked("DestroyProgram")(program)
