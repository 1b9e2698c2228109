"""The methods that differ from the functions of their names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import host_state
from ingle.core.errors import ArgumentError, DTypeError, UnknownNameError
from ingle.numpy import arithmetic, conversion, creation, rounding, selection, shapes, sorting
from ingle.numpy.arrays import ArrayLike, Result, Scalar, Value, ndarray, result, wrap
from ingle.numpy.bits import reinterpreted
from ingle.numpy.conversion import as_shape, check_cast, destination, is_number, tensor
from ingle.numpy.defaults import to_dtype
from ingle.numpy.direct import directly, transposing, viewing
from ingle.numpy.errors import one_axis
from ingle.numpy.memory import read_only
from ingle.tensor.tensor import Tensor


def _gathered(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


def _like(a: Value, found: ndarray) -> Result:
    return result(found._tensor) if type(a) is Scalar else found


def uninitialized(shape: Any, dtype: Any) -> Tensor:
    return creation.empty(shape, dtype)._tensor


def _converted(x: Any, dtype: Any, *args: Any, **options: Any) -> Any:
    """NumPy's own `astype`, but not to a lower kind, where Ingle saturates or refuses."""
    is_plain = not args and not options and np.can_cast(x.dtype, dtype, "same_kind")
    return x.astype(dtype) if is_plain else None


@directly(_converted)
def astype(
    a: Value,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Result:
    if casting != "unsafe":
        check_cast("astype", a._tensor.dtype, to_dtype(dtype), casting)
    return conversion.astype(a, dtype, copy=copy)


def clip(a: Value, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Result:
    return rounding.clip(a, min, max, out, **options)


def compress(a: Value, condition: ArrayLike, axis: int | None = None, out: Any = None) -> ndarray:
    return selection.compress(condition, a, axis, out)


def conjugate(a: Value) -> Result:
    return arithmetic.conjugate(a) if a._tensor.dtype.kind == "complex" else a


@directly(np.ndarray.copy)
def copy(a: Value, order: Any = "C") -> Any:
    return a._around(a._tensor.copy())


@directly(np.ndarray.flatten)
def flatten(a: Value, order: Any = "C") -> ndarray:
    return shapes.ravel(a, order).copy()


@viewing(np.ndarray.reshape)
def reshape(a: Value, *shape: Any, order: Any = "C", copy: bool | None = None) -> Result:
    return _like(a, shapes.reshape(a, _gathered(shape), order, copy=copy))


def squeeze(a: Value, axis: Any = None) -> Result:
    return _like(a, shapes.squeeze(a, axis))


@viewing(np.ndarray.transpose)
def transpose(a: Value, *axes: Any) -> Result:
    return _like(a, shapes.transpose(a, _gathered(axes) if axes else None))


transposed = transposing(transpose)


def view(a: Value, dtype: Any = None, type: Any = None) -> Result:
    x = tensor(a)
    is_same = dtype is None or dtype is ndarray or to_dtype(dtype) is x.dtype
    return _like(a, wrap(x[...]) if is_same else read_only(reinterpreted(x, to_dtype(dtype))))


def fill(a: ndarray, value: Any) -> None:
    if not is_number(value) and tensor(value).ndim:
        raise ArgumentError(f"fill: needs one number, not shape {tensor(value).shape}")
    a[...] = value


def sort(
    a: ndarray, axis: int = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> None:
    """Sort in place."""
    a[...] = sorting.sort(a, one_axis("sort", axis, a.ndim), kind, order, stable=stable)


def partition(a: ndarray, kth: Any, axis: int = -1, kind: Any = None, order: None = None) -> None:
    """Partition in place."""
    a[...] = sorting.partition(a, kth, one_axis("partition", axis, a.ndim), kind, order)


def resize(a: ndarray, *shape: Any, refcheck: bool = True) -> None:
    """Change the shape in place, cutting elements off or adding zeros."""
    host_state.unrepeatable("resizes an array")
    wanted, flat = as_shape("resize", _gathered(shape)), a._tensor.flatten()
    extra = math.prod(wanted) - flat.size
    a._tensor = (ingle.pad(flat, ((0, extra),)).copy() if extra else flat).reshape(wanted)


def set_shape(a: Value, shape: Any) -> None:
    host_state.unrepeatable("sets an array's shape")
    if type(a) is Scalar:
        raise UnknownNameError("a scalar's shape can't be set")
    a._tensor = shapes.reshape(a, shape)._tensor


def set_parts(a: Value, real: ArrayLike, imag: ArrayLike) -> None:
    x = destination("real" if imag is None else "imag", a)
    if x.dtype.kind == "complex":
        wrap(x.real if imag is None else x.imag)[...] = real if imag is None else imag
    elif imag is None:
        wrap(x)[...] = real
    else:
        raise DTypeError(f"an array of {x.dtype} has no imaginary part to set")
