"""The HIP runtime API."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from hip import hip

from ingle.compiler.kernel.ir import Geometry
from ingle.core.errors import DeviceError, UnsupportedError
from ingle.device.records import Hardware
from ingle.runtimes.driver import AFTER_FORK, Driver
from ingle.runtimes.launches import LoadedKernel
from ingle.runtimes.vendor_api import VendorApi

api = VendorApi(
    hip,
    "hip",
    "ROCm",
    MemFree="Free",
    MemHostAlloc="HostMalloc",
    MemFreeHost="HostFree",
    LaunchKernel="ModuleLaunchKernel",
    GraphInstantiate="GraphInstantiateWithFlags",
)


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
    return divmod(int(api.RuntimeGetVersion()) // 100_000, 100)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.earlier_devices: list[int] = []


_thread = _Thread()


class HipDriver(Driver):
    api = api
    _portable = hip.hipHostMallocPortable
    _relaxed_capture = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
    _null = None

    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := device_count()):
            raise DeviceError(f"there is no rocm:{ordinal}: this machine has {count} AMD GPUs")
        if (version := _version()) < (7, 0):  # Before, hipBLAS took other types in the same call.
            raise DeviceError(f"rocm needs ROCm 7 or later, not {version[0]}.{version[1]}")
        super().__init__(ordinal)
        self._context, self.properties = ordinal, api.GetDeviceProperties(ordinal)
        with self.as_current():
            self.stream = api.StreamCreateWithFlags(hip.hipStreamNonBlocking)

    def hardware(self) -> Hardware:
        gpu, (major, minor) = self.properties, _version()
        return Hardware(gpu.name, "gpu", gpu.totalGlobalMem, f"HIP {major}.{minor}")

    def push(self) -> None:
        if self.is_forked:
            raise DeviceError(f"rocm {AFTER_FORK}")
        earlier = int(api.GetDevice())
        if earlier != self.ordinal:
            api.SetDevice(self.ordinal)
        _thread.earlier_devices.append(earlier)

    def pop(self) -> None:
        if (earlier := _thread.earlier_devices.pop()) != self.ordinal:
            api.SetDevice(earlier)

    def allocate(self, nbytes: int) -> int | None:
        returned = hip.hipMalloc(nbytes)
        if returned[0] == hip.hipError_t.hipErrorOutOfMemory:
            hip.hipGetLastError()  # Clear the error, or another library would see it as its own.
            return None
        return int(api.checked(returned))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        kind = hip.hipMemcpyKind.hipMemcpyDefault
        api.MemcpyAsync(target, source, nbytes, kind, self.stream)

    def open_peer(self, peer: HipDriver) -> None:
        if api.DeviceCanAccessPeer(self.ordinal, peer.ordinal):
            returned = hip.hipDeviceEnablePeerAccess(peer.ordinal, 0)
            if returned[0] == hip.hipError_t.hipErrorPeerAccessAlreadyEnabled:
                hip.hipGetLastError()
            else:
                api.checked(returned)

    def launcher(self, kernel: LoadedKernel, geometry: Geometry) -> Callable[[], None]:
        if (threads := geometry.groups * geometry.x) >= 2**32:
            raise UnsupportedError(f"HIP launches under 2**32 threads in a row, not {threads:,}")
        return super().launcher(kernel, geometry)

    def create_event(self) -> Any:
        return api.EventCreate()

    def make_wait(self, stream: int, event: Any) -> None:
        # On ROCm, DLPack's 0 is the default stream, as it is for HIP.
        api.StreamWaitEvent(stream, event, 0)

    # HIP has no event for a whole device, so here the host waits.

    def wait_for_others(self) -> None:
        api.DeviceSynchronize()

    def others_wait(self) -> None:
        self.synchronize()
