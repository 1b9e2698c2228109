"""Opens `wgpu` devices."""

from ingle.backends.cube.wgpu.initialisation import WgpuOptions, has_real_gpu, open_device
from ingle.runtimes.wgpu.adapters import enumerate_devices

options = WgpuOptions

__all__ = ["enumerate_devices", "has_real_gpu", "open_device", "options"]
