"""NVIDIA GPUs: NVRTC and the driver API through cuda-bindings, and NVIDIA's libraries."""

from ingle.backend.selector import Selector
from ingle.backends.cube.nvidia_math import NvidiaBackend
from ingle.backends.cube.runtimes.cuda.driver import CudaDriver, device_count, is_recent
from ingle.backends.cube.runtimes.cuda.runtime import CudaRuntime


def open_device(selector: Selector) -> NvidiaBackend:
    return NvidiaBackend(selector, CudaRuntime(CudaDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in filter(is_recent, range(device_count()))]
