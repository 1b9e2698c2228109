"""NVIDIA GPUs: NVRTC and the driver API through cuda-bindings, and cuBLASLt."""

from ingle.backend.selector import Selector
from ingle.backends.cube.backend import CubeBackend
from ingle.backends.cube.runtimes.cuda.driver import CudaDriver, device_count
from ingle.backends.cube.runtimes.cuda.runtime import CudaRuntime


def open_device(selector: Selector) -> CubeBackend:
    return CubeBackend(selector, CudaRuntime(CudaDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in range(device_count())]
