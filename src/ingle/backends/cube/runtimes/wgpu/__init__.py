"""Any vendor's GPU, through wgpu-py: Vulkan, Metal, Direct3D 12 or OpenGL."""

from ingle.backends.cube.runtimes.wgpu.adapters import enumerate_devices, has_real_gpu
from ingle.backends.cube.runtimes.wgpu.initialisation import WgpuOptions, open_device

options = WgpuOptions

__all__ = ["enumerate_devices", "has_real_gpu", "open_device", "options"]
