"""Any vendor's GPU, through wgpu-py: Vulkan, Metal, Direct3D 12 or OpenGL."""
