"""The ROCm runtime."""

from __future__ import annotations

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.records import ROCM
from ingle.runtimes.rocm import hipblas  # noqa: F401 (it registers the matmul)
from ingle.runtimes.rocm.driver import HipDriver
from ingle.runtimes.rocm.hiprtc import HIP_PRELUDE, Hiprtc, target_for
from ingle.runtimes.streamed import StreamedRuntime

_WITH_MATRIX_UNITS = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")


class RocmRuntime(StreamedRuntime):
    name = "rocm"
    matmul_dtypes = dtypes.FLOATS

    def __init__(self, driver: HipDriver) -> None:
        super().__init__(driver)
        properties = driver.properties
        self._hiprtc = Hiprtc(properties.gcnArchName)
        self.toolchain = self._hiprtc.toolchain
        self.target = target_for(properties.warpSize, properties.multiProcessorCount)
        self.place = (ROCM, driver.ordinal)
        if properties.gcnArchName.startswith(_WITH_MATRIX_UNITS):
            self.accelerated = (dtypes.float16, dtypes.bfloat16)

    def render(self, kernel: Kernel) -> str:
        return cuda.render(kernel, self.target, HIP_PRELUDE)

    def compile(self, source: str) -> bytes:
        return self._hiprtc.compile(source)
