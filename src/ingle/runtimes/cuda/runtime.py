"""The runtime itself."""

from __future__ import annotations

import functools
import importlib.util
from typing import TYPE_CHECKING, Any

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.device.records import CUDA, Hardware
from ingle.engine.runtime import Routine
from ingle.functions.linalg.products import _linear, suits_blas, wide_matmul
from ingle.functions.neural.convolution_ops import convolution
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

    @functools.cached_property
    def _cudnn(self) -> Cudnn | None:
        """`None` without the `cudnn` extra. Loading it takes a while, so that waits for a use."""
        if importlib.util.find_spec("cudnn") is None:
            return None
        from ingle.runtimes.cuda.cudnn.library import Cudnn

        return Cudnn(self)


@implements("plan", "cuda", ops.matmul)
@implements("plan", "cuda", wide_matmul, when=suits_blas)
def _matmul(engine: Any, call: Call) -> Any:
    runtime: CudaRuntime = engine.runtime
    if call.op is wide_matmul and call.inputs[0].dtype not in runtime.accelerated:
        return None
    is_tf32 = engine.settings.matmul_precision == "tf32"
    return runtime._cublas.CublasMatmul(runtime._library, call, is_tf32)


@implements("plan", "cuda", _linear)
def _linear_with_bias(engine: Any, call: Call) -> Routine | None:
    runtime: CudaRuntime = engine.runtime
    suits = call.inputs[0].dtype in runtime.accelerated and runtime._cublas.CublasLinear.suits(call)
    return runtime._cublas.CublasLinear(runtime._library, call) if suits else None


@implements("plan", "cuda", convolution)
def _few_channels(engine: Any, call: Call) -> Graph | None:
    graph = few_channels.rewritten(call)
    return graph if graph and engine.runtime._cudnn else None


@implements("plan", "cuda", *cudnn.ROUTINES, when=lambda call: cudnn.ROUTINES[call.op].suits(call))
def _by_cudnn(engine: Any, call: Call) -> Routine | None:
    library = engine.runtime._cudnn
    routine = cudnn.ROUTINES[call.op](library, call, engine.settings) if library else None
    return routine if routine and routine.is_supported() else None
