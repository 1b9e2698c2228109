"""Public names."""

from ingle.backend.wgpu_selection import DeviceKind

__all__ = ["DeviceKind"]
LAZY: dict[str, str] = {}
