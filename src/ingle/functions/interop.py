"""Tensors from other libraries' arrays."""

from __future__ import annotations

from typing import Any

from ingle.core.errors import DLPackError, NotDLPackError
from ingle.device.device import DeviceLike, as_device
from ingle.tensor import interop, placement
from ingle.tensor.tensor import Tensor


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of any array that speaks DLPack.

    Without `device`, it is the default device if that can use the memory, or else one that can.
    With `copy=True` nothing is shared; with `copy=False` a copy is an error.
    """
    target = None if device is None else as_device(device)
    if isinstance(x, Tensor):
        if target is None or target == x.device:
            return placement.copy_of(x.detach()) if copy else x.detach()
        if copy is False and x.device._backend.place != target._backend.place:
            raise DLPackError(f"from_dlpack: {x.device} to {target} needs a copy, but copy=False")
    elif not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise NotDLPackError(
            f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray"
        )
    return interop.imported(x, target, copy)
