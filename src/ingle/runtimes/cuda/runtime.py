"""The CUDA runtime. Importing the libraries' modules registers their routines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.render import cuda
from ingle.core import dtypes
from ingle.device.records import CUDA
from ingle.engine.runtime import Launch
from ingle.runtimes.cuda.control import CudaControlFlow
from ingle.runtimes.cuda.cudnn import attention, convolution  # noqa: F401
from ingle.runtimes.cuda.driver import CudaDriver, api
from ingle.runtimes.cuda.math import cufft, factorizations, triangular  # noqa: F401
from ingle.runtimes.cuda.nvrtc import Nvrtc, target_for
from ingle.runtimes.cuda.second_stream import SecondStream
from ingle.runtimes.launches import KernelLaunch
from ingle.runtimes.streamed import StreamedRuntime


class CudaRuntime(StreamedRuntime):
    name = "cuda"
    driver: CudaDriver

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

    @functools.cached_property
    def second_stream(self) -> SecondStream:
        return SecondStream(self)

    def render(self, kernel: Kernel) -> str:
        return cuda.render(kernel, self.target)

    def compile(self, source: str) -> bytes:
        return self._nvrtc.compile(source)

    def load(self, binary: bytes, kernel: Kernel) -> Any:
        loaded = super().load(binary, kernel)
        if loaded.shared_bytes:
            self.driver.allow_shared(loaded.function, loaded.shared_bytes)
        return loaded

    @functools.cached_property
    def control_flow(self) -> CudaControlFlow:  # type: ignore[override]
        return CudaControlFlow(self, self.driver)

    def overlapping(self, launch: Launch) -> Launch | None:
        own = getattr(launch, "__self__", None)
        # One that starts early lets the next start while even older kernels still run.
        if not self.target.starts_early or type(own) is not KernelLaunch or own.kernel.starts_early:
            return None
        start = self.driver.early_launcher(own.kernel, own.geometry)
        return KernelLaunch(own.kernel, own.geometry, own.numbers, start).run

    def can_patch(self, launch: Launch) -> bool:
        return isinstance(getattr(launch, "__self__", None), KernelLaunch)

    def record_with_patches(
        self, work: Sequence[Callable[[], None]], changing: Mapping[int, Any]
    ) -> tuple[Callable[[], None], dict[int, Launch]]:
        driver, nodes = self.driver, {}

        def launch_all() -> None:
            for position, start in enumerate(work):
                start()
                if position in changing:
                    nodes[position] = driver.last_captured_node()

        graph = self.hold(driver.capture_graph(launch_all), api.GraphDestroy)  # It has the nodes.
        executable = self.hold(api.GraphInstantiate(graph.resource, 0), api.GraphExecDestroy)
        patches: dict[int, Launch] = {}
        for position, node in nodes.items():
            own: KernelLaunch = changing[position].__self__
            patch = driver.patcher(executable.resource, node, own.kernel.parameters)
            patches[position] = KernelLaunch(own.kernel, own.geometry, own.numbers, patch).run
        return lambda _=graph: api.GraphLaunch(executable.resource, driver.stream), patches
