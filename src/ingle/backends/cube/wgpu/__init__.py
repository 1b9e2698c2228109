"""Opens `wgpu` devices."""

from ingle.backends.cube.wgpu.initialisation import WgpuOptions, open_device
from ingle.runtimes.wgpu.adapters import enumerate_devices, has_real_gpu

options = WgpuOptions

__all__ = ["enumerate_devices", "has_real_gpu", "open_device", "options"]
