"""Opens `cpu` devices."""

from ingle.backends.cube.backend import CubeBackend
from ingle.core.errors import DeviceError
from ingle.device.selector import Selector
from ingle.runtimes.cpu.runtime import CpuRuntime


def open_device(selector: Selector) -> CubeBackend:
    if selector.ordinal:
        raise DeviceError(f"there is one cpu device, which uses every core, and no {selector}")
    return CubeBackend(selector, CpuRuntime())
