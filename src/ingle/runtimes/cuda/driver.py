"""The CUDA driver API."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from ingle.compiler.kernel.ir import Geometry
from ingle.core.errors import DeviceError
from ingle.core.signals import reraise_if_signalled
from ingle.device.records import Hardware
from ingle.runtimes.driver import AFTER_FORK, Driver
from ingle.runtimes.launches import LoadedKernel
from ingle.runtimes.vendor_api import VendorApi

_OLDEST_DRIVER = 13000
"""CUDA 13.0, as the driver numbers it. Drivers have it from release 580 on."""
_OLDEST_GPU = 75
"""CUDA 13 compiles for no earlier compute capability."""

api = VendorApi(cu, "cu", "the CUDA driver")


def device_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except Exception as error:  # The bindings' error for a missing library varies by version.
        reraise_if_signalled(error)
        raise DeviceError("cuda needs NVIDIA's driver, which isn't installed") from error
    if status:
        raise DeviceError(f"cuda found no GPU that it can use: the driver reports {status.name}")
    if api.DriverGetVersion() < _OLDEST_DRIVER:
        raise DeviceError(
            f"cuda needs NVIDIA's driver 580 or later, for CUDA 13, but this one has {_version()}"
        )
    return int(api.DeviceGetCount())


def _version() -> str:
    major, minor = divmod(api.DriverGetVersion() // 10, 100)
    return f"CUDA {major}.{minor}"


def _name(device: Any) -> str:
    return str(api.DeviceGetName(256, device).partition(b"\0")[0].decode())


def _attribute(device: Any, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(api.DeviceGetAttribute(attribute, device))


def _capability(device: Any) -> int:
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def is_recent(ordinal: int) -> bool:
    return _capability(api.DeviceGet(ordinal)) >= _OLDEST_GPU


class CudaDriver(Driver):
    api = api
    _portable = cu.CU_MEMHOSTALLOC_PORTABLE
    _relaxed_capture = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    _null = 0

    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := device_count()):
            raise DeviceError(f"there is no cuda:{ordinal}: this machine has {count} NVIDIA GPUs")
        self._device = api.DeviceGet(ordinal)
        self.capability = _capability(self._device)
        if not is_recent(ordinal):
            raise DeviceError(
                f"cuda needs a GPU of sm_{_OLDEST_GPU} (Turing) or later, but cuda:{ordinal}, "
                f"{_name(self._device)}, is sm_{self.capability}; wgpu can drive it"
            )
        super().__init__(ordinal)
        # The primary context is the one that other libraries use, so memory can pass between us.
        self._context = api.DevicePrimaryCtxRetain(self._device)
        with self.as_current():
            self.stream = api.StreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
            # A wait captures the event's state when it is queued, so one event serves them all.
            self._fence = api.EventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def attribute(self, name: str) -> int:
        return _attribute(self._device, name)

    def hardware(self) -> Hardware:
        return Hardware(_name(self._device), "gpu", api.DeviceTotalMem(self._device), _version())

    def push(self) -> None:
        if self.is_forked:
            raise DeviceError(f"cuda {AFTER_FORK}")
        returned = cu.cuCtxPushCurrent(self._context)
        if returned[0]:
            api.checked(returned)

    def pop(self) -> None:
        cu.cuCtxPopCurrent()  # It only fails along with the call before, whose error says more.

    def allocate(self, nbytes: int) -> int | None:
        returned = cu.cuMemAlloc(nbytes)
        if returned[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return int(api.checked(returned))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        returned = cu.cuMemcpyAsync(target, source, nbytes, self.stream)
        if returned[0]:
            api.checked(returned)

    def open_peer(self, peer: CudaDriver) -> None:
        if api.DeviceCanAccessPeer(self._device, peer._device):
            returned = cu.cuCtxEnablePeerAccess(peer._context, 0)
            harmless = (
                cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
                cu.CUresult.CUDA_ERROR_TOO_MANY_PEERS,
            )
            if returned[0] not in harmless:
                api.checked(returned)

    def launcher(self, kernel: LoadedKernel, geometry: Geometry) -> Callable[[], None]:
        return (self.early_launcher if kernel.starts_early else super().launcher)(kernel, geometry)

    def early_launcher(self, kernel: LoadedKernel, geometry: Geometry) -> Callable[[], None]:
        early, config = cu.CUlaunchAttribute(), cu.CUlaunchConfig()
        early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.gridDimX, config.blockDimX, config.blockDimY, _ = geometry
        config.gridDimY = config.gridDimZ = config.blockDimZ = config.numAttrs = 1
        config.sharedMemBytes, config.hStream, config.attrs = (
            kernel.shared_bytes,
            self.stream,
            [early],
        )
        return functools.partial(api.LaunchKernelEx, config, kernel.function, kernel.parameters, 0)

    def allow_shared(self, function: Any, nbytes: int) -> None:
        names = cu.CUfunction_attribute
        api.FuncSetAttribute(
            function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, nbytes
        )

    def create_event(self) -> Any:
        return api.EventCreate(0)

    def make_wait(self, stream: int, event: Any) -> None:
        # DLPack's 1 and 2, the legacy and per-thread streams, are the driver's own handles.
        api.StreamWaitEvent(cu.CUstream(stream), event, 0)

    # DLPack names no stream for later uses of the memory, so these two cover the whole context.
    # The wait happens on the GPU, without blocking the host.

    def wait_for_others(self) -> None:
        api.CtxRecordEvent(self._context, self._fence)
        api.StreamWaitEvent(self.stream, self._fence, 0)

    def others_wait(self) -> None:
        api.EventRecord(self._fence, self.stream)
        api.CtxWaitEvent(self._context, self._fence)

    def last_captured_node(self) -> Any:
        returned = cu.cuStreamGetCaptureInfo(self.stream)
        api.checked(returned)
        (node,) = returned[4]
        return cu.CUgraphNode(int(node))  # The list is only valid until the next call.

    def patcher(self, executable: Any, node: Any, parameters: int) -> Callable[[], None]:
        """What gives a kernel node the argument that `parameters` then leads to."""
        settings = api.GraphKernelNodeGetParams(node)
        settings.kernelParams, settings.extra = parameters, 0

        def patch() -> None:
            returned = cu.cuGraphExecKernelNodeSetParams(executable, node, settings)
            if returned[0]:
                api.checked(returned)

        return patch
