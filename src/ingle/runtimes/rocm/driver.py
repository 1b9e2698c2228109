"""The HIP runtime API."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from hip import hip

from ingle.compiler.kernel.ir import Geometry
from ingle.core.errors import DeviceError, UnsupportedError
from ingle.runtimes.driver import Driver


def checked(returned: tuple[Any, ...]) -> Any:
    """Each call returns a status, and then its result, if it has one."""
    if returned[0]:
        raise DeviceError(f"ROCm reports {returned[0].name}")
    return returned[-1]


def device_count() -> int:
    try:
        status, count = hip.hipGetDeviceCount()
    except RuntimeError as error:  # The bindings load the library at their first call.
        raise DeviceError(
            "rocm needs AMD's ROCm, which isn't installed at /opt/rocm or ROCM_PATH"
        ) from error
    if status:
        raise DeviceError(f"rocm found no GPU that it can use: HIP reports {status.name}")
    return int(count)


def _version() -> tuple[int, int]:
    return divmod(int(checked(hip.hipRuntimeGetVersion())) // 100_000, 100)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.earlier_devices: list[int] = []


_thread = _Thread()


class HipDriver(Driver):
    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := device_count()):
            raise DeviceError(f"there is no rocm:{ordinal}: this machine has {count} AMD GPUs")
        if (version := _version()) < (7, 0):  # Before, hipBLAS took other types in the same call.
            raise DeviceError(f"rocm needs ROCm 7 or later, not {version[0]}.{version[1]}")
        super().__init__(ordinal)
        self.properties = checked(hip.hipGetDeviceProperties(ordinal))
        with self.as_current():
            self.stream = checked(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking))

    def version(self) -> str:
        major, minor = _version()
        return f"HIP {major}.{minor}"

    def push(self) -> None:
        if self.is_forked:
            raise DeviceError(
                "rocm can't be used after a fork; use multiprocessing's 'spawn' method"
            )
        earlier = int(checked(hip.hipGetDevice()))
        if earlier != self.ordinal:
            checked(hip.hipSetDevice(self.ordinal))
        _thread.earlier_devices.append(earlier)

    def pop(self) -> None:
        if (earlier := _thread.earlier_devices.pop()) != self.ordinal:
            checked(hip.hipSetDevice(earlier))

    def allocate(self, nbytes: int) -> int | None:
        returned = hip.hipMalloc(nbytes)
        if returned[0] == hip.hipError_t.hipErrorOutOfMemory:
            hip.hipGetLastError()  # Or the next library to ask would take it for its own.
            return None
        return int(checked(returned))

    def free(self, address: int) -> None:
        checked(hip.hipFree(address))

    def allocate_pinned(self, nbytes: int) -> int:
        return int(checked(hip.hipHostMalloc(nbytes, hip.hipHostMallocPortable)))

    def free_pinned(self, address: int) -> None:
        checked(hip.hipHostFree(address))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        kind = hip.hipMemcpyKind.hipMemcpyDefault
        checked(hip.hipMemcpyAsync(target, source, nbytes, kind, self.stream))

    def open_peer(self, peer: HipDriver) -> None:
        if checked(hip.hipDeviceCanAccessPeer(self.ordinal, peer.ordinal)):
            returned = hip.hipDeviceEnablePeerAccess(peer.ordinal, 0)
            if returned[0] == hip.hipError_t.hipErrorPeerAccessAlreadyEnabled:
                hip.hipGetLastError()
            else:
                checked(returned)

    def copy_to_peer(self, peer: HipDriver, target: int, source: int, nbytes: int) -> None:
        ends = target, peer.ordinal, source, self.ordinal
        checked(hip.hipMemcpyPeerAsync(*ends, nbytes, self.stream))

    def synchronize(self) -> None:
        checked(hip.hipStreamSynchronize(self.stream))

    def load(self, binary: bytes) -> tuple[Any, Any]:
        module = checked(hip.hipModuleLoadData(binary))
        # HIP may read the image again when it first runs the kernel, so the module holds it.
        return (module, binary), checked(hip.hipModuleGetFunction(module, b"kernel"))

    def unload(self, module: Any) -> None:
        checked(hip.hipModuleUnload(module[0]))

    def launcher(self, function: Any, geometry: Geometry, parameters: int) -> Callable[[], None]:
        groups, x, y, _ = geometry
        if groups * x >= 2**32:
            raise UnsupportedError(f"HIP launches under 2**32 threads in a row, not {groups * x:,}")
        arguments = (function, groups, 1, 1, x, y, 1, 0, self.stream, parameters, None)
        return lambda: checked(hip.hipModuleLaunchKernel(*arguments))

    def record_event(self) -> Any:
        event = checked(hip.hipEventCreate())
        checked(hip.hipEventRecord(event, self.stream))
        return event

    def synchronize_event(self, event: Any) -> None:
        checked(hip.hipEventSynchronize(event))

    def seconds_between(self, start: Any, end: Any) -> float:
        self.synchronize_event(end)
        return float(checked(hip.hipEventElapsedTime(start, end))) / 1000

    def destroy_event(self, event: Any) -> None:
        checked(hip.hipEventDestroy(event))

    def make_wait(self, stream: int, event: Any) -> None:
        # On ROCm, DLPack's 0 is the default stream, as it is for HIP.
        checked(hip.hipStreamWaitEvent(stream, event, 0))

    # HIP has no event for a whole device, so here the host waits.

    def wait_for_others(self) -> None:
        checked(hip.hipDeviceSynchronize())

    def others_wait(self) -> None:
        self.synchronize()

    def capture(self, work: Callable[[], None]) -> Any:
        mode = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        checked(hip.hipStreamBeginCapture(self.stream, mode))
        try:
            work()
        finally:
            ended = hip.hipStreamEndCapture(self.stream)
        graph = checked(ended)
        try:
            return checked(hip.hipGraphInstantiateWithFlags(graph, 0))
        finally:
            hip.hipGraphDestroy(graph)

    def launch_graph(self, graph: Any) -> None:
        checked(hip.hipGraphLaunch(graph, self.stream))

    def destroy_graph(self, graph: Any) -> None:
        checked(hip.hipGraphExecDestroy(graph))
