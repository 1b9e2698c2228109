"""`a[key]`, `a[key] = value`, iteration, and `a.flat`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import ingle
from ingle.core.boxes import BOX_TYPES, unboxed
from ingle.core.errors import ArgumentTypeError, ShapeError
from ingle.core.host_state import OBSERVERS
from ingle.core.symbolic import Symbolic
from ingle.numpy import direct, masked
from ingle.numpy.arrays import (
    ArrayLike,
    Result,
    Scalar,
    Value,
    has_values,
    is_in_host_memory,
    ndarray,
    result,
    wrap,
)
from ingle.numpy.conversion import cast, destination, tensor
from ingle.numpy.errors import checked_by_numpy
from ingle.numpy.memory import read_only
from ingle.numpy.mirrors import mirrored, written
from ingle.tensor.index_keys import is_basic
from ingle.tensor.indexing import is_written_back
from ingle.tensor.tensor import Tensor

__all__ = ["flatiter"]

_BASIC = frozenset({int, slice, type(None), np.int64, np.int32})
_NUMBER_OF_KIND = {"bool": bool, "signed": int, "unsigned": int, "float": float, "complex": complex}
_new = object.__new__


def _part(part: Any, x: Tensor, reads_scalars: bool) -> Any:
    if type(part) is Scalar and reads_scalars and part._tensor.dtype.is_integer:
        return operator.index(part) if has_values(part._tensor) else part._tensor
    if type(part) is list and not BOX_TYPES.isdisjoint(map(type, part)):
        return tensor(part, None, x.device.inner())
    return unboxed(part)


def _picks_by_unread_scalars(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    integers = [x for x in parts if type(x) is Scalar and x.dtype.kind in "iu"]
    others = tuple([x for x in parts if type(x) not in (Scalar, slice, Symbolic)])
    return any(not has_values(x._tensor) for x in integers) and is_basic(others)


def _tensor_key(key: Any, x: Tensor, is_write: bool) -> Any:
    """An integer on the device is read where the result must be a view."""
    parts = key if type(key) is tuple else (key,)
    is_element = len(parts) == x.ndim and not any(type(each) is slice for each in parts)
    parts = tuple([_part(each, x, not (is_write or is_element)) for each in parts])
    return parts if type(key) is tuple else parts[0]


@direct.get_item
def get_item(a: Value, key: Any, /) -> Result:
    x = a._tensor
    if type(key) is ndarray and (selection := masked.selected(x, key)) is not None:
        return selection
    if (short := x._type.short) and not OBSERVERS and type(a) is ndarray:
        found = short.read(x, key)
        if type(found) is Tensor:
            out = _new(ndarray)
            out._tensor = found
            return out if found._type.shape or found._views is not None else result(found)
        if found is not None:
            return found
    if type(key) in _BASIC or (type(key) is tuple and _BASIC.issuperset(map(type, key))):
        if type(a) is ndarray and not short and (found := mirrored(a, key)) is not None:
            return found
        found = (x.copy() if type(a) is Scalar else x)[key]
        if not found._type.shape:
            return result(found)
        out = _new(ndarray)
        out._tensor = found
        return out
    found = tensor(a)[_tensor_key(key, x, False)]
    if found.ndim and type(a) is ndarray and _picks_by_unread_scalars(key):
        # NumPy's would be a view. `+=` writes it back, and other writes are refused.
        view = read_only(found)
        view._origin = a, key
        return view
    has_ellipsis = key is ... or (type(key) is tuple and any(each is ... for each in key))
    return wrap(found) if has_ellipsis else result(found)


@direct.set_item
def set_item(a: ndarray, key: Any, value: ArrayLike, /) -> None:
    x = a._tensor
    if type(value) is masked.Selection and masked.assigned(x, key, value):
        return
    short, given = x._type.short, value._tensor if type(value) is ndarray else value
    if is_written_back(x, key, given) or (short and short.write(x, key, given)):
        return
    del given
    if not (type(key) in _BASIC or (type(key) is tuple and _BASIC.issuperset(map(type, key)))):
        key = _tensor_key(key, x, True)
    value = _assigned(x, value)
    if not written(a, key, value):
        x[key] = value


def _assigned(x: Tensor, value: Any) -> Any:
    """A tensor of `x`'s dtype, or a number of its kind. NumPy converts whatever it is given."""
    kind, dtype = type(value), x._type.dtype
    if kind in BOX_TYPES:
        return cast(value._tensor, dtype)
    number = _NUMBER_OF_KIND[dtype.kind]
    if kind is number or (kind is Symbolic and dtype.is_inexact):
        return value
    if kind is dtype.numpy.type:
        return number(value)
    if kind in (bool, int, float) or isinstance(value, np.number | np.bool_):
        with checked_by_numpy("assignment"):
            slot = np.empty(1, dtype.numpy)
            slot[0] = value
            return slot.item()
    return tensor(value, dtype, x.device.inner())


def rows(a: ndarray) -> Iterator[Result]:
    if not a.ndim:
        raise ArgumentTypeError("iteration over a 0-d array")
    x = a._tensor
    if x.ndim == 1 and not is_in_host_memory(x) and not x.requires_grad and has_values(x):
        return _elements_read_at_once(a)
    return map(a.__getitem__, range(len(a)))


def _elements_read_at_once(a: ndarray) -> Iterator[Result]:
    """One read serves until the loop writes to the array, which gives it a new handle."""
    x = a._tensor
    handle = x._handle
    for position, element in enumerate(x.numpy()):
        yield element if x._handle is handle else a[position]


class flatiter:
    """`a.flat`: the elements in row-major order, to read and to write."""

    def __init__(self, base: Value) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> flatiter:
        return self

    def __next__(self) -> Result:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base.__array__(dtype, copy).ravel()

    def copy(self) -> ndarray:
        return wrap(self.base._tensor.flatten().copy())

    def _position(self, key: int) -> tuple[Any, ...]:
        with checked_by_numpy("flat"):
            return np.unravel_index(range(len(self))[key], self.base.shape)

    def __getitem__(self, key: Any) -> Result:
        if isinstance(key, int | np.integer):
            return self.base[self._position(int(key))]
        return self.copy()[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        x = destination("flat", self.base)
        if isinstance(key, int | np.integer):
            set_item(wrap(x), self._position(int(key)), value)
            return
        flat = self.copy()
        values, shape = tensor(value, x.dtype, x.device.inner()).flatten(), flat[key].shape
        if values.size:
            flat[key] = wrap(cycled(values, shape))
            x[...] = flat._tensor.reshape(x.shape)


def cycled(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A vector's elements, repeated or cut off to fill a shape."""
    count = int(np.prod(shape))
    if min(shape, default=0) < 0:
        raise ShapeError(f"resize: sizes can't be negative, got {shape}")
    if values.size < count:
        values = ingle.tile(values, (-(-count // values.size),))
    return values[:count].reshape(shape)
