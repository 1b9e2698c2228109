"""Opens `cpu` devices."""

from ingle.backends.cube.cpu.backend import CpuBackend
from ingle.core.errors import DeviceError
from ingle.device.selector import Selector
from ingle.runtimes.cpu.runtime import CpuRuntime


def open_device(selector: Selector) -> CpuBackend:
    if selector.ordinal:
        raise DeviceError(f"there is one cpu device, which uses every core, and no {selector}")
    return CpuBackend(selector, CpuRuntime())
