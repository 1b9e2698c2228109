"""The wgpu runtime's own error."""

from ingle.core.errors import DeviceError


class WgpuInitError(DeviceError):
    """A wgpu device can't be initialised as asked."""
