"""Making parameters, and changing them where they are."""

from __future__ import annotations

from ingle.core.errors import UnsupportedError
from ingle.tensor import recording
from ingle.tensor.device import Device
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.placement import in_context
from ingle.tensor.tensor import Tensor


def parameter(x: Tensor, /) -> Tensor:
    """A weight with `x`'s value, for a module's attribute: a tracked leaf on an autodiff device."""
    value = check_tensor("parameter", x).detach()
    return value.require_grad() if value.device.is_autodiff else value


def tracked(x: Tensor, like: Device | None = None) -> Tensor:
    """`x` as a tracked leaf, in its own autodiff context or that of `like`."""
    if x.requires_grad:
        return x
    return in_context(x, (like or x.device).autodiff()._context, None).require_grad()


def become(target: Tensor, source: Tensor) -> None:
    """Make `target` stand for `source`, whatever its dtype, device and history."""
    if recording.current():
        raise UnsupportedError("a module can't be moved, converted or frozen in a jitted function")
    target._handle, target._type, target._node = source._handle, source._type, source._node


def like_input(weight: Tensor, x: Tensor) -> Tensor:
    """Mixed precision: a layer with wider weights still computes in its input's half dtype."""
    return converted(weight, x.dtype) if isinstance(x, Tensor) and x.dtype.is_half else weight
