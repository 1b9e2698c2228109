"""What dispatch knows of a tensor. Types are interned, so a route's key compares by identity."""

from __future__ import annotations

import math
import threading
from typing import Any

from ingle.core.dtypes import DType
from ingle.core.errors import DTypeError
from ingle.core.shapes import Shape
from ingle.core.signals import WeakValues
from ingle.core.small_work import MOST
from ingle.device.device import Device
from ingle.ir.op import Spec
from ingle.tensor.short_path import ShortPath

_making = threading.RLock()
_new_tuple = tuple.__new__


class TensorType:
    """A spec on a device, in an autodiff context, tracked or not. Get one from `tensor_type`."""

    __slots__ = (
        "__weakref__",
        "_plain",
        "_untracked",
        "device",
        "dtype",
        "family",
        "shape",
        "short",
        "small",
        "spec",
        "tracked",
    )

    def __init__(self, family: TypeFamily, shape: Shape, is_fixed: bool) -> None:
        self.family, self.shape, self.dtype = family, shape, family.dtype
        self.spec: Spec = _new_tuple(Spec, (shape, family.dtype, family.scalar))
        self.device, self.tracked, self.short = family.device, family.tracked, family.short
        self.small = self.short if self.short and is_fixed and math.prod(shape) <= MOST else None
        """The short path, if it is worth asking about ops on this many elements."""
        self._plain = family.plain and family.plain.of(shape)
        self._untracked: TensorType | None = None

    @property
    def plain(self) -> TensorType:
        """The same type without autodiff."""
        return self._plain or self

    @property
    def untracked(self) -> TensorType:
        """The same type without a history, still in its autodiff context."""
        if self.tracked and self._untracked is None:
            self._untracked = tensor_type(self.spec, self.device)
        return self._untracked or self


class TypeFamily:
    """The types that differ only in shape."""

    __slots__ = (
        "__weakref__",
        "_types",
        "backend",
        "device",
        "dtype",
        "plain",
        "scalar",
        "short",
        "tracked",
    )

    def __init__(self, dtype: DType, scalar: bool, device: Device, tracked: bool) -> None:
        self.dtype, self.scalar, self.device, self.tracked = dtype, scalar, device, tracked
        self.backend = device._backend
        self.plain = _family(dtype, scalar, device.inner(), False) if device.is_autodiff else None
        self._types: WeakValues[Shape, TensorType] = WeakValues()
        self.short: ShortPath | None = None if tracked or scalar else self.backend.short_path(self)

    def of(self, shape: Shape) -> TensorType:
        reference = self._types.references.get(shape)  # Most ops that make a tensor ask.
        if reference and (found := reference()):
            return found
        size: Any
        for size in shape:
            if type(size) is not int:  # A symbolic one hashes in Python, unfit for `WeakValues`.
                return size.trace.remembered((self, shape), TensorType, self, shape, False)  # type: ignore[no-any-return]
        with _making:
            return self._types.setdefault(shape, TensorType(self, shape, True))


_families: WeakValues[tuple[Any, ...], TypeFamily] = WeakValues()


def _family(dtype: DType, scalar: bool, device: Device, tracked: bool) -> TypeFamily:
    key = (dtype, scalar, device._selector, device._context, tracked)
    found = _families.get(key)
    if found is None:
        backend = device._backend
        if not backend.supports_dtype(dtype):
            raise DTypeError(f"{device} doesn't support {dtype}")
        backend.settings_locked = True
        with _making:
            found = _families.setdefault(key, TypeFamily(dtype, scalar, device, tracked))
    return found


def tensor_type(spec: Spec, device: Device, tracked: bool = False) -> TensorType:
    shape, dtype, scalar = spec
    return _family(dtype, scalar, device, tracked).of(shape)
