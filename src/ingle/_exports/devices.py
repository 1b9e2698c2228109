"""Public names."""

from ingle.backend.identity import DeviceId
from ingle.backend.profiling import TimingMethod
from ingle.backend.streams import StreamId
from ingle.backend.wgpu_selection import DeviceKind
from ingle.core.distribution import Distribution
from ingle.core.errors import DLPackError, ExtensionError, MismatchError
from ingle.core.tensor_data import TensorData
from ingle.core.tolerance import Tolerance
from ingle.functions.custom_gradient import custom_gradient
from ingle.functions.differentiation import grad, value_and_grad
from ingle.functions.interop import from_dlpack
from ingle.functions.reading import read_async
from ingle.tensor.profile import Profile

__all__ = [
    "DLPackError",
    "DeviceId",
    "DeviceKind",
    "Distribution",
    "ExtensionError",
    "MismatchError",
    "Profile",
    "StreamId",
    "TensorData",
    "TimingMethod",
    "Tolerance",
    "custom_gradient",
    "from_dlpack",
    "grad",
    "read_async",
    "value_and_grad",
]
LAZY: dict[str, str] = {"extension": "ingle.extension", "shapes": "ingle.shapes"}
