"""Public names."""

__all__: list[str] = []
LAZY: dict[str, str] = {
    "wgpu": "ingle.wgpu",
    "WgpuSetup": "ingle.wgpu:WgpuSetup",
    "WgpuInitError": "ingle.backend.wgpu_errors:WgpuInitError",
}
