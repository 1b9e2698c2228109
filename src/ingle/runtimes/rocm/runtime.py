"""The runtime itself."""

from __future__ import annotations

import functools
from typing import Any

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.device.records import ROCM, Hardware
from ingle.engine.runtime import Routine
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.rocm import hipblas
from ingle.runtimes.rocm.driver import HipDriver
from ingle.runtimes.rocm.hiprtc import HIP, Hiprtc, target_for
from ingle.runtimes.streamed import StreamedRuntime

_WITH_MATRIX_UNITS = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")


class RocmRuntime(StreamedRuntime):
    name = "rocm"
    matmul_dtypes = dtypes.FLOATS
    driver: HipDriver

    def __init__(self, driver: HipDriver) -> None:
        super().__init__(driver)
        properties = driver.properties
        self._hiprtc = Hiprtc(properties.gcnArchName)
        self.toolchain = self._hiprtc.toolchain
        self.target = target_for(properties.warpSize, properties.multiProcessorCount)
        self.place = (ROCM, driver.ordinal)
        if properties.gcnArchName.startswith(_WITH_MATRIX_UNITS):
            self.accelerated = (dtypes.float16, dtypes.bfloat16)
        self._matmul = hipblas.HipblasMatmul(functools.cache(lambda: hipblas.open_handle(self)))

    def hardware(self) -> Hardware:
        properties = self.driver.properties
        return Hardware(properties.name, "gpu", properties.totalGlobalMem, self.driver.version())

    def render(self, kernel: Kernel) -> str:
        return cuda.render(kernel, self.target, HIP)

    def compile(self, source: str) -> bytes:
        return self._hiprtc.compile(source)


@implements("plan", "rocm", ops.matmul)
def _matmul(engine: Any, call: Call) -> Routine:
    runtime: RocmRuntime = engine.runtime
    return runtime._matmul
