"""AMD GPUs: HIPRTC, the HIP runtime and hipBLAS, through hip-python."""

from ingle.backend.selector import Selector
from ingle.backends.cube.backend import CubeBackend
from ingle.backends.cube.runtimes.rocm.driver import HipDriver, device_count
from ingle.backends.cube.runtimes.rocm.runtime import RocmRuntime


def open_device(selector: Selector) -> CubeBackend:
    return CubeBackend(selector, RocmRuntime(HipDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in range(device_count())]
