"""The CUDA driver API."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from ingle.backends.cube.kernel.ir import Geometry
from ingle.backends.cube.runtimes.driver import Driver
from ingle.core.errors import DeviceError


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each call returns a status, and then its result, if it has one."""
    if returned[0]:
        raise DeviceError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


def device_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except Exception as error:  # The bindings' error for a missing library varies by version.
        raise DeviceError("cuda needs NVIDIA's driver, which isn't installed") from error
    if status:
        raise DeviceError(f"cuda found no GPU that it can use: the driver reports {status.name}")
    return int(_checked(cu.cuDeviceGetCount()))


class CudaDriver(Driver):
    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := device_count()):
            raise DeviceError(f"there is no cuda:{ordinal}: this machine has {count} NVIDIA GPUs")
        self.ordinal, self._process = ordinal, os.getpid()
        self._device = _checked(cu.cuDeviceGet(ordinal))
        # The primary context is the one that other libraries use, so memory can pass between us.
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(self._device))
        self.make_current()
        self.stream = _checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(cu.cuDeviceGetAttribute(attribute, self._device)))

    def description(self) -> tuple[str, int, str]:
        """The GPU's name, its bytes of memory, and the driver's version."""
        name = _checked(cu.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode()
        major, minor = divmod(_checked(cu.cuDriverGetVersion()) // 10, 100)
        return name, _checked(cu.cuDeviceTotalMem(self._device)), f"CUDA {major}.{minor}"

    def make_current(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "cuda can't be used after a fork; use multiprocessing's 'spawn' method"
            )
        _checked(cu.cuCtxSetCurrent(self._context))

    def allocate(self, nbytes: int) -> int | None:
        returned = cu.cuMemAlloc(nbytes)
        if returned[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return int(_checked(returned))

    def free(self, address: int) -> None:
        _checked(cu.cuMemFree(address))

    def allocate_pinned(self, nbytes: int) -> int:
        return int(_checked(cu.cuMemHostAlloc(nbytes, cu.CU_MEMHOSTALLOC_PORTABLE)))

    def free_pinned(self, address: int) -> None:
        _checked(cu.cuMemFreeHost(address))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _checked(cu.cuMemcpyAsync(target, source, nbytes, self.stream))

    def synchronize(self) -> None:
        _checked(cu.cuStreamSynchronize(self.stream))

    def load(self, binary: bytes) -> tuple[Any, Any]:
        module = _checked(cu.cuModuleLoadData(binary))
        return module, _checked(cu.cuModuleGetFunction(module, b"kernel"))

    def unload(self, module: Any) -> None:
        _checked(cu.cuModuleUnload(module))

    def launcher(self, function: Any, geometry: Geometry, parameters: int) -> Callable[[], None]:
        groups, x, y, _ = geometry
        launch, arguments = (
            cu.cuLaunchKernel,
            (function, groups, 1, 1, x, y, 1, 0, self.stream, parameters, 0),
        )

        def start() -> None:
            returned = launch(*arguments)
            if returned[0]:
                _checked(returned)

        return start

    def record_event(self) -> Any:
        event = _checked(cu.cuEventCreate(0))
        _checked(cu.cuEventRecord(event, self.stream))
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        _checked(cu.cuEventSynchronize(end))
        return float(_checked(cu.cuEventElapsedTime(start, end))) / 1000

    def destroy_event(self, event: Any) -> None:
        _checked(cu.cuEventDestroy(event))

    def make_wait(self, stream: int, event: Any) -> None:
        # DLPack's 1 and 2, the legacy and per-thread streams, are the driver's own handles.
        _checked(cu.cuStreamWaitEvent(cu.CUstream(stream), event, 0))

    def capture(self, work: Callable[[], None]) -> Any:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(cu.cuStreamBeginCapture(self.stream, mode))
        try:
            work()
        finally:
            ended = cu.cuStreamEndCapture(self.stream)
        graph = _checked(ended)
        try:
            return _checked(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

    def launch_graph(self, graph: Any) -> None:
        _checked(cu.cuGraphLaunch(graph, self.stream))

    def destroy_graph(self, graph: Any) -> None:
        _checked(cu.cuGraphExecDestroy(graph))
