"""The wgpu runtime's own error."""

from ingle.core.errors import DeviceError
from ingle.core.public import public


@public("ingle")
class WgpuInitError(DeviceError):
    """A wgpu device can't be initialised as asked."""
