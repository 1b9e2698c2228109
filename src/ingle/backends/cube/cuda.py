"""Opens `cuda` devices."""

from ingle.backends.cube.backend import CubeBackend
from ingle.device.selector import Selector
from ingle.runtimes.cuda.driver import CudaDriver, device_count, is_recent
from ingle.runtimes.cuda.runtime import CudaRuntime


def open_device(selector: Selector) -> CubeBackend:
    return CubeBackend(selector, CudaRuntime(CudaDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in filter(is_recent, range(device_count()))]
