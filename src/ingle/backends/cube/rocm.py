"""Opens `rocm` devices."""

from ingle.backends.cube.backend import CubeBackend
from ingle.device.selector import Selector
from ingle.runtimes.rocm.driver import HipDriver, device_count
from ingle.runtimes.rocm.runtime import RocmRuntime


def open_device(selector: Selector) -> CubeBackend:
    return CubeBackend(selector, RocmRuntime(HipDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in range(device_count())]
