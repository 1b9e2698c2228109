"""The host's processor: LLVM through llvmlite, explicit SIMD, every core, and BLAS."""

from ingle.backend.selector import Selector
from ingle.backends.cube.backend import CubeBackend
from ingle.backends.cube.runtimes.cpu.runtime import CpuRuntime
from ingle.core.errors import DeviceError


def open_device(selector: Selector) -> CubeBackend:
    if selector.ordinal:
        raise DeviceError(f"there is one cpu device, which uses every core, and no {selector}")
    return CubeBackend(selector, CpuRuntime())
