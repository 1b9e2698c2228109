"""`ndarray`, and the scalars that stay on a device. Each is a box around a `Tensor`.

A subclass of `Tensor` wouldn't do: Ingle's functions rely on `dtype`, `sort`, indexing and
promotion meaning what they mean for tensors.
"""

from __future__ import annotations

import math
import numbers
import operator
from types import ModuleType
from typing import Any, Self, TypeAlias

import numpy as np

from ingle.core import host_state
from ingle.core.boxes import Box, unboxed
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentTypeError, DTypeError, IngleError, UnknownNameError
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.public import public
from ingle.core.shapes import Shape, contiguous_strides
from ingle.device.device import Device, DeviceLike
from ingle.device.records import HOST
from ingle.ir.graph import Symbol
from ingle.numpy.blocks import Block, set_tensor, tensor_of
from ingle.numpy.errors import checked_by_numpy
from ingle.numpy.upcalls import ArrayMethods, SharedMethods, Upcalls
from ingle.tensor.host import download
from ingle.tensor.tensor import Tensor

__all__ = ["ndarray"]

ArrayLike: TypeAlias = Any
"""An array, a tensor, a number, or nested lists of them."""
Result: TypeAlias = Any
"""An array, or where it would have no axes, a scalar."""

_HOST_DEVICES = frozenset({"ndarray", "flex", "cpu", "libtorch"})
_new = object.__new__


class Value(Box, SharedMethods):
    """What arrays and scalars share."""

    __slots__ = ("__weakref__", "_block", "_host")
    _block: Block
    _host: Any
    """NumPy's array, if it has a block. Unless that is open, only its shape and dtype count."""
    _held: Any = vars(Box)["_tensor"]
    _tensor: Tensor = property(tensor_of, set_tensor)  # type: ignore[assignment]

    @classmethod
    def _around_result(cls, value: Any) -> Any:
        return Scalar._around(value)

    @property
    def shape(self) -> Shape:
        return self._held._type.shape if self._host is None else self._host.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        Upcalls.set_shape(self, shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._held._type.dtype.numpy if self._host is None else self._host.dtype

    @property
    def ndim(self) -> int:
        return len(self._held._type.shape) if self._host is None else self._host.ndim

    @property
    def size(self) -> int:
        return math.prod(self._held._type.shape) if self._host is None else self._host.size

    @property
    def itemsize(self) -> int:
        return self._tensor._type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        return self._held._type.device if self._host is None else Device("cpu")

    @property
    def strides(self) -> Shape:
        """Those of a row-major copy. The layout in memory is the device's business."""
        return tuple([self.itemsize * each for each in contiguous_strides(self.shape)])

    @property
    def T(self) -> Self:
        return Upcalls.transposed(self)

    @property
    def real(self) -> Result:
        return Upcalls.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        Upcalls.set_parts(self, value, None)

    @property
    def imag(self) -> Result:
        return Upcalls.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        Upcalls.set_parts(self, None, value)

    @property
    def flat(self) -> Any:
        return Upcalls.flatiter(self)

    @flat.setter
    def flat(self, value: ArrayLike) -> None:
        Upcalls.flatiter(self)[:] = value

    def item(self, *index: Any) -> Any:
        if not index:
            return self._tensor.item()
        key = index[0] if len(index) == 1 else index
        return (self if isinstance(key, tuple) else self.flat)[key].item()

    def tolist(self) -> Any:
        return self._tensor.tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return download(self._tensor).tobytes(order)

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        download(self._tensor).tofile(fid, sep, format)

    def __bool__(self) -> bool:
        if self._block.is_open and self._host.size == 1 and not (OBSERVERS or DETOURS):
            return bool(self._host)
        return bool(self._tensor)

    def __int__(self) -> int:
        return int(self._only_element())

    def __float__(self) -> float:
        return float(self._only_element())

    def __complex__(self) -> complex:
        return complex(self._only_element())

    def __index__(self) -> int:
        if self.ndim:  # NumPy asks this of each part of a key.
            raise DTypeError(f"only a 0-d integer is an index, not shape {self.shape}")
        return operator.index(self._tensor)

    def _only_element(self) -> Any:
        if self.size != 1:
            raise ArgumentTypeError(f"only one element converts to a number, not {self.shape}")
        return download(self._tensor).flat[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._block.is_open and copy is not False and not (OBSERVERS or DETOURS):
            return np.array(self._host, dtype, order="C")
        return self._tensor.__array__(dtype, copy)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return Upcalls.namespace

    def __dlpack__(self, /, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def _on_host(self) -> Any:
        return download(self._tensor)

    def _text(self, show: Any) -> str:
        try:
            return show(self._on_host())
        except IngleError:  # A tensor's text says why its values can't be read.
            return repr(self._tensor)

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def __format__(self, spec: str) -> str:
        return format(self._on_host(), spec) if spec else self._text(format)

    def __copy__(self) -> Self:
        return self._around(self._tensor.copy())

    def __deepcopy__(self, memo: Any) -> Self:
        return self._around(self._tensor.__deepcopy__(memo))

    # What follows is Ingle's, as on a tensor.
    def numpy(self) -> Array:
        """A copy of the values, as NumPy's own array."""
        return download(self._tensor)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Self:
        return self._around(self._tensor.to_device(device, stream=stream))

    @property
    def requires_grad(self) -> bool:
        return self._tensor.requires_grad

    def require_grad(self) -> Self:
        return self._around(self._tensor.require_grad())

    def detach(self) -> Self:
        return self._around(self._tensor.detach())

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        return self._tensor.backward(*map(unboxed, args), **kwargs)

    def grad(self, gradients: Any) -> Self | None:
        return self._around(self._tensor.grad(gradients))


class _AnyArray(type):
    def __instancecheck__(cls, value: Any) -> bool:
        """To a NumPy program, what SciPy returns is as much an `np.ndarray` as its own arrays."""
        return type.__instancecheck__(cls, value) or isinstance(value, np.ndarray)


@public("ingle.numpy")
class ndarray(Value, ArrayMethods, metaclass=_AnyArray):
    """An array with NumPy's behaviour, on one of Ingle's devices."""

    __slots__ = ("_key", "_mirror", "_origin", "_parent")
    _parent: Any
    _key: Any
    """Only set on a view in a block, which NumPy made as `_parent[_key]`."""
    _mirror: Any
    """Only set on a device that is slow to read. See `mirrors.py`."""
    _origin: tuple[ndarray, Any]
    """Only set on `a[k]`, where a transform follows the scalar `k`."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> None:
        if type(self) is not ndarray:
            raise ArgumentTypeError("ingle.numpy.ndarray can't be subclassed")
        if buffer is None:
            self._tensor = Upcalls.uninitialized(shape, dtype)
        else:
            with checked_by_numpy("ndarray"):
                values = np.ndarray(shape, dtype, buffer, offset, strides, order)
            self._tensor = Upcalls.array(values)._tensor

    def __class_getitem__(cls, parameters: Any) -> type:
        return cls

    @classmethod
    def _around(cls, value: Any) -> Any:
        return wrap(value) if isinstance(value, Tensor) else value

    @property
    def mT(self) -> ndarray:
        return wrap(self._tensor.mT)

    @property
    def flags(self) -> Any:
        return Upcalls.flags(self)

    @property
    def base(self) -> ndarray | None:
        return Upcalls.base(self)

    def __len__(self) -> int:
        shape = self._held._type.shape if self._host is None else self._host.shape
        if not shape:
            raise ArgumentTypeError("len() of a 0-d array")
        return shape[0]

    def __contains__(self, value: Any, /) -> bool:
        return bool((self == value).any())

    def __reduce__(self) -> tuple[Any, ...]:
        return Upcalls.array, (download(self._tensor), self.dtype)


@public("ingle.numpy")
class Scalar(Value):
    """A number that is still on its device, or that a transform follows. It never changes.

    Elsewhere, results without axes are NumPy's own scalars.
    """

    __slots__ = ()
    __iter__ = None

    @classmethod
    def _around(cls, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        box = _new(ndarray if value._type.shape else Scalar)
        box._tensor = value
        return box

    def _on_host(self) -> Any:
        return download(self._tensor)[()]

    def __hash__(self) -> int:
        return hash(self._on_host())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(self._on_host()) if digits is None else self.round(digits)

    def __trunc__(self) -> int:
        return math.trunc(self.item())

    def __floor__(self) -> int:
        return math.floor(self.item())

    def __ceil__(self) -> int:
        return math.ceil(self.item())

    def __getattr__(self, name: str) -> Any:
        if name not in ("is_integer", "as_integer_ratio", "hex", "numerator", "denominator"):
            raise UnknownNameError(f"a scalar has no attribute {name!r}")
        return getattr(self._on_host(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._on_host().__reduce__()


numbers.Number.register(Scalar)


def wrap(x: Tensor) -> ndarray:
    """An array, even if it has no axes."""
    box = _new(ndarray)
    box._tensor = x
    return box


def has_values(x: Tensor) -> bool:
    """Whether reading `x` is possible, and wouldn't keep `jit` from replaying."""
    return not (OBSERVERS and host_state.current()) and not isinstance(x._handle, Symbol)


def is_in_host_memory(x: Tensor) -> bool:
    return x._type.device._selector.name in _HOST_DEVICES and x._type.family.backend.place == HOST


def result(x: Tensor) -> Result:
    """An array, or else a scalar. One in host memory is read, so that Python can work with it."""
    type_ = x._type
    if type_.shape:
        box: Value = _new(ndarray)
    elif type_.short and (number := type_.short.number(x)) is not None:
        return number
    elif is_in_host_memory(x) and not type_.tracked and has_values(x):
        return download(x)[()]
    else:
        box = _new(Scalar)
    box._tensor = x
    return box
