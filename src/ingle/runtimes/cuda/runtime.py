"""The runtime itself."""

from __future__ import annotations

import functools
import importlib.util
from typing import TYPE_CHECKING

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.records import CUDA, Hardware
from ingle.device.settings import Settings
from ingle.engine.runtime import Routine
from ingle.functions.linalg.products import _linear
from ingle.functions.linalg.wide_matmul import suits_blas, wide_matmul
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.runtimes.cuda import cudnn
from ingle.runtimes.cuda.cudnn import few_channels
from ingle.runtimes.cuda.driver import CudaDriver
from ingle.runtimes.cuda.nvrtc import Nvrtc, target_for
from ingle.runtimes.streamed import StreamedRuntime

if TYPE_CHECKING:
    from ingle.runtimes.cuda.cudnn.library import Cudnn


class CudaRuntime(StreamedRuntime):
    name = "cuda"
    driver: CudaDriver

    def __init__(self, driver: CudaDriver) -> None:
        from ingle.runtimes.cuda import cublas  # Only needed once there is a GPU.

        super().__init__(driver)
        self.capability = driver.capability
        self._nvrtc = Nvrtc(self.capability)
        self.toolchain = self._nvrtc.toolchain
        self.target = target_for(self.capability, driver.attribute("MULTIPROCESSOR_COUNT"))
        self.place = (CUDA, driver.ordinal)
        self.accelerated = tuple(self.target.native_halves)
        self.matmul_dtypes = (*self.accelerated, dtypes.float32, dtypes.float64)
        self._cublas = cublas
        self._library = functools.cache(lambda: cublas.Cublas(self))

    def hardware(self) -> Hardware:
        name, memory, version = self.driver.description()
        return Hardware(name, "gpu", memory, version)

    def render(self, kernel: Kernel) -> str:
        return cuda.render(kernel, self.target)

    def compile(self, source: str) -> bytes:
        return self._nvrtc.compile(source)

    def routine(self, call: Call, settings: Settings) -> Routine | None:
        is_half = bool(call.inputs) and call.inputs[0].dtype in self.accelerated
        if call.op is ops.matmul or (call.op is wide_matmul and is_half and suits_blas(call)):
            return self._cublas.Matmul(self._library, call, settings.matmul_precision == "tf32")
        if call.op is _linear and is_half and self._cublas.Linear.suits(call):
            return self._cublas.Linear(self._library, call)
        if (kind := cudnn.ROUTINES.get(call.op)) and kind.suits(call) and self._cudnn:
            routine = kind(self._cudnn, call, settings)
            return routine if routine.is_supported() else None
        return None

    def rewrite(self, call: Call) -> Graph | None:
        graph = few_channels.rewritten(call)
        return graph if graph and self._cudnn else None

    @functools.cached_property
    def _cudnn(self) -> Cudnn | None:
        """`None` without the `cudnn` extra. Loading it takes a while, so that waits for a use."""
        if importlib.util.find_spec("cudnn") is None:
            return None
        from ingle.runtimes.cuda.cudnn.library import Cudnn

        return Cudnn(self)
