"""The CUDA runtime. Importing the libraries' modules registers their routines."""

from __future__ import annotations

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.records import CUDA
from ingle.runtimes.cuda.cudnn import attention, convolution  # noqa: F401
from ingle.runtimes.cuda.driver import CudaDriver
from ingle.runtimes.cuda.math import cufft, factorizations  # noqa: F401
from ingle.runtimes.cuda.nvrtc import Nvrtc, target_for
from ingle.runtimes.streamed import StreamedRuntime


class CudaRuntime(StreamedRuntime):
    name = "cuda"

    def __init__(self, driver: CudaDriver) -> None:
        # It imports nvmath, which is only needed once there is a GPU.
        from ingle.runtimes.cuda import cublas  # noqa: F401

        super().__init__(driver)
        self._nvrtc = Nvrtc(driver.capability)
        self.toolchain = self._nvrtc.toolchain
        self.target = target_for(driver.capability, driver.attribute("MULTIPROCESSOR_COUNT"))
        self.place = (CUDA, driver.ordinal)
        self.accelerated = tuple(self.target.native_halves)
        self.matmul_dtypes = (*self.accelerated, dtypes.float32, dtypes.float64)

    def render(self, kernel: Kernel) -> str:
        return cuda.render(kernel, self.target)

    def compile(self, source: str) -> bytes:
        return self._nvrtc.compile(source)
