"""Any vendor's GPU: Vulkan, Metal, Direct3D 12 or OpenGL by wgpu-py, or a browser's WebGPU."""
