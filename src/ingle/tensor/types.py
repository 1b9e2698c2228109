"""What dispatch knows of a tensor. Types are interned, so a route's key compares by identity."""

from __future__ import annotations

import threading
from typing import Any

from ingle.core.errors import DTypeError
from ingle.core.signals import WeakValues
from ingle.device.device import Device
from ingle.ir.op import Spec


class TensorType:
    """A spec on a device, in an autodiff context, tracked or not. Get one from `tensor_type`."""

    __slots__ = ("__weakref__", "_plain", "device", "dtype", "shape", "spec", "tracked")

    def __init__(self, spec: Spec, device: Device, tracked: bool) -> None:
        self.spec = spec
        self.shape = spec.shape
        self.dtype = spec.dtype
        self.device = device
        self.tracked = tracked
        self._plain = tensor_type(spec, device.inner()) if device.is_autodiff else None

    @property
    def plain(self) -> TensorType:
        """The same type without autodiff."""
        return self._plain or self


_types: WeakValues[tuple[Any, ...], TensorType] = WeakValues()
_making = threading.RLock()


def tensor_type(spec: Spec, device: Device, tracked: bool = False) -> TensorType:
    key = (spec, device._selector, device._context, tracked)
    found = _types.get(key)
    if found is None:
        backend = device._backend
        if not backend.supports_dtype(spec.dtype):
            raise DTypeError(f"{device} doesn't support {spec.dtype}")
        backend.settings_locked = True
        with _making:
            found = _types.setdefault(key, TensorType(spec, device, tracked))
    return found
