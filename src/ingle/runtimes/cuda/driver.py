"""The CUDA driver API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from ingle.compiler.kernel.ir import Geometry
from ingle.core.errors import DeviceError
from ingle.core.signals import reraise_if_signalled
from ingle.runtimes.driver import Driver

_OLDEST_DRIVER = 13000
"""CUDA 13.0, as the driver numbers it. Drivers have it from release 580 on."""
_OLDEST_GPU = 75
"""CUDA 13 compiles for no earlier compute capability."""


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each call returns a status, and then its result, if it has one."""
    if returned[0]:
        raise DeviceError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


def device_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except Exception as error:  # The bindings' error for a missing library varies by version.
        reraise_if_signalled(error)
        raise DeviceError("cuda needs NVIDIA's driver, which isn't installed") from error
    if status:
        raise DeviceError(f"cuda found no GPU that it can use: the driver reports {status.name}")
    if _checked(cu.cuDriverGetVersion()) < _OLDEST_DRIVER:
        raise DeviceError(
            f"cuda needs NVIDIA's driver 580 or later, for CUDA 13, but this one has {_version()}"
        )
    return int(_checked(cu.cuDeviceGetCount()))


def _version() -> str:
    major, minor = divmod(_checked(cu.cuDriverGetVersion()) // 10, 100)
    return f"CUDA {major}.{minor}"


def _name(device: Any) -> str:
    return str(_checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode())


def _attribute(device: Any, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_checked(cu.cuDeviceGetAttribute(attribute, device)))


def _capability(device: Any) -> int:
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def is_recent(ordinal: int) -> bool:
    return _capability(_checked(cu.cuDeviceGet(ordinal))) >= _OLDEST_GPU


class CudaDriver(Driver):
    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := device_count()):
            raise DeviceError(f"there is no cuda:{ordinal}: this machine has {count} NVIDIA GPUs")
        self._device = _checked(cu.cuDeviceGet(ordinal))
        self.capability = _capability(self._device)
        if not is_recent(ordinal):
            raise DeviceError(
                f"cuda needs a GPU of sm_{_OLDEST_GPU} (Turing) or later, but cuda:{ordinal}, "
                f"{_name(self._device)}, is sm_{self.capability}; wgpu can drive it"
            )
        super().__init__(ordinal)
        # The primary context is the one that other libraries use, so memory can pass between us.
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(self._device))
        with self.as_current():
            self.stream = _checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            # A wait takes the event as it is then, so one event serves for them all.
            self._fence = _checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def attribute(self, name: str) -> int:
        return _attribute(self._device, name)

    def description(self) -> tuple[str, int, str]:
        """The GPU's name, its bytes of memory, and the driver's version."""
        return _name(self._device), _checked(cu.cuDeviceTotalMem(self._device)), _version()

    def push(self) -> None:
        if self.is_forked:
            raise DeviceError(
                "cuda can't be used after a fork; use multiprocessing's 'spawn' method"
            )
        returned = cu.cuCtxPushCurrent(self._context)
        if returned[0]:
            _checked(returned)

    def pop(self) -> None:
        cu.cuCtxPopCurrent()  # It only fails along with the call before, whose error says more.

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

    def open_peer(self, peer: CudaDriver) -> None:
        if _checked(cu.cuDeviceCanAccessPeer(self._device, peer._device)):
            returned = cu.cuCtxEnablePeerAccess(peer._context, 0)
            harmless = (
                cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
                cu.CUresult.CUDA_ERROR_TOO_MANY_PEERS,
            )
            if returned[0] not in harmless:
                _checked(returned)

    def copy_to_peer(self, peer: CudaDriver, target: int, source: int, nbytes: int) -> None:
        ends = target, peer._context, source, self._context
        _checked(cu.cuMemcpyPeerAsync(*ends, nbytes, self.stream))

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

    def synchronize_event(self, event: Any) -> None:
        _checked(cu.cuEventSynchronize(event))

    def seconds_between(self, start: Any, end: Any) -> float:
        self.synchronize_event(end)
        return float(_checked(cu.cuEventElapsedTime(start, end))) / 1000

    def destroy_event(self, event: Any) -> None:
        _checked(cu.cuEventDestroy(event))

    def make_wait(self, stream: int, event: Any) -> None:
        # DLPack's 1 and 2, the legacy and per-thread streams, are the driver's own handles.
        _checked(cu.cuStreamWaitEvent(cu.CUstream(stream), event, 0))

    # DLPack names no stream for later uses of the memory, so these two cover the whole context.
    # The GPU does the waiting, and the host goes on.

    def wait_for_others(self) -> None:
        _checked(cu.cuCtxRecordEvent(self._context, self._fence))
        _checked(cu.cuStreamWaitEvent(self.stream, self._fence, 0))

    def others_wait(self) -> None:
        _checked(cu.cuEventRecord(self._fence, self.stream))
        _checked(cu.cuCtxWaitEvent(self._context, self._fence))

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
