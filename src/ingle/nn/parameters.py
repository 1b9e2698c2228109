"""Making parameters."""

from __future__ import annotations

from ingle.core.boxes import unboxed
from ingle.device.device import Device
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.notes import role_of, set_role
from ingle.tensor.placement import in_context
from ingle.tensor.tensor import Tensor


def parameter(x: Tensor, /) -> Tensor:
    """A weight with `x`'s value, for a module's attribute: a tracked leaf on an autodiff device."""
    value = check_tensor("parameter", unboxed(x)).detach()
    weight = tracked(value) if value.device.is_autodiff else value
    set_role(weight, "trained")
    return weight


def is_weight(x: Tensor) -> bool:
    """Whether `x` was made to be a weight, unlike the result of an op."""
    role = role_of(x)
    return x.is_leaf if role is None else role != "computed"


def tracked(x: Tensor, like: Device | None = None) -> Tensor:
    """`x` as a tracked leaf, in its autodiff context or that of `like`, unless it is quantized."""
    if x.requires_grad or x.is_quantized:
        return x
    return in_context(x, (like or x.device).autodiff()._context, None).require_grad()


def like_input(weight: Tensor, x: Tensor) -> Tensor:
    """Mixed precision: a layer with wider weights still computes in its input's half dtype."""
    if not (isinstance(x, Tensor) and x.dtype.is_half):
        return weight
    return weight._with_dtype(x.dtype) if weight.is_quantized else converted(weight, x.dtype)
