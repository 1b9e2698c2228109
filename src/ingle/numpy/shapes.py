"""Functions that rearrange an array. They give views wherever NumPy's do."""

from __future__ import annotations

from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape
from ingle.functions.shape import manipulation
from ingle.numpy.arrays import ArrayLike, Result, Scalar, ndarray, result, wrap
from ingle.numpy.conversion import as_shape, is_number, tensor, tensors
from ingle.numpy.direct import viewing
from ingle.numpy.errors import one_axis, some_axes
from ingle.tensor.tensor import Tensor

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "imag", "matrix_transpose",
    "moveaxis", "permute_dims", "ravel", "real", "reshape", "rollaxis", "rot90", "squeeze",
    "swapaxes", "transpose",
]  # fmt: skip

_BACKWARDS = slice(None, None, -1)


def is_fortran_order(op: str, order: Any) -> bool:
    """ "A" and "K" are "C": arrays act as if they were laid out by rows."""
    if order is not None and str(order).upper() not in ("C", "F", "A", "K"):
        raise ArgumentError(f"{op}: order is 'C', 'F', 'A' or 'K', not {order!r}")
    return order in ("F", "f")


@viewing(np.reshape)
def reshape(
    a: ArrayLike,
    /,
    shape: Any = None,
    order: Any = "C",
    *,
    newshape: Any = None,
    copy: bool | None = None,
) -> ndarray:
    x, sizes = tensor(a), as_shape("reshape", newshape if shape is None else shape)
    if order != "C" and is_fortran_order("reshape", order):
        return wrap(manipulation.reshape(x.T, sizes[::-1], copy=copy).T)
    return wrap(manipulation.reshape(x, sizes, copy=copy))


@viewing(np.ravel)
def ravel(a: ArrayLike, order: Any = "C") -> ndarray:
    return reshape(a, tensor(a).size, order)


@viewing(np.transpose)
def transpose(a: ArrayLike, axes: Any = None) -> ndarray:
    x = tensor(a)
    return wrap(x.T if axes is None else x.permute_dims(some_axes("transpose", axes, x.ndim)))


permute_dims = transpose


def matrix_transpose(x: ArrayLike, /) -> ndarray:
    return wrap(tensor(x).mT)


@viewing(np.ndarray.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    x = tensor(a)
    return wrap(x.swapaxes(*[one_axis("swapaxes", each, x.ndim) for each in (axis1, axis2)]))


def moveaxis(a: ArrayLike, source: Any, destination: Any) -> ndarray:
    x = tensor(a)
    return wrap(
        ingle.moveaxis(x, *[some_axes("moveaxis", i, x.ndim) for i in (source, destination)])
    )


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    x = tensor(a)
    axis = one_axis("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else one_axis("rollaxis", start, x.ndim)
    return wrap(ingle.moveaxis(x, axis, start - (axis < start)))


def expand_dims(a: ArrayLike, axis: Any) -> ndarray:
    x = tensor(a)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes = some_axes("expand_dims", axis, rank)
    return wrap(x[tuple([None if i in axes else slice(None) for i in range(rank)])])


def squeeze(a: ArrayLike, axis: Any = None) -> ndarray:
    x = tensor(a)
    if axis is None or (not x.ndim and axis in (0, -1)):
        return wrap(x.squeeze())
    return wrap(x.squeeze(some_axes("squeeze", axis, x.ndim)))


def _each(arrays: tuple[ArrayLike, ...], keys: list[Any]) -> Result:
    """Each array, indexed by the key for its rank if there is one."""
    found = [wrap(x[keys[x.ndim]] if x.ndim < len(keys) else x) for x in tensors(*arrays)]
    return found[0] if len(found) == 1 else tuple(found)


def atleast_1d(*arys: ArrayLike) -> Result:
    return _each(arys, [None])


def atleast_2d(*arys: ArrayLike) -> Result:
    return _each(arys, [(None, None), None])


def atleast_3d(*arys: ArrayLike) -> Result:
    return _each(arys, [(None, None, None), (None, ..., None), (..., None)])


def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> ndarray:
    return wrap(tensor(array).broadcast_to(as_shape("broadcast_to", shape)))


def broadcast_shapes(*args: Any) -> Shape:
    return ingle.broadcast_shapes(*[as_shape("broadcast_shapes", each) for each in args])


def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[ndarray, ...]:
    given = tensors(*args)
    shape = ingle.broadcast_shapes(*[x.shape for x in given])
    return tuple([wrap(x if x.shape == shape else x.broadcast_to(shape)) for x in given])


@viewing(np.flip)
def flip(m: ArrayLike, axis: Any = None) -> Result:
    a = m if type(m) is ndarray else wrap(tensor(m))
    if axis is None:
        return a[(_BACKWARDS,) * a.ndim]
    axes = some_axes("flip", axis, a.ndim)
    return a[tuple([_BACKWARDS if i in axes else slice(None) for i in range(a.ndim)])]


def at_least(op: str, a: ArrayLike, rank: int) -> Tensor:
    x = tensor(a)
    if x.ndim < rank:
        raise ShapeError(f"{op}: needs at least {rank} axes, not shape {x.shape}")
    return x


def flipud(m: ArrayLike) -> ndarray:
    return wrap(at_least("flipud", m, 1)[::-1])


def fliplr(m: ArrayLike) -> ndarray:
    return wrap(at_least("fliplr", m, 2)[:, ::-1])


def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> ndarray:
    x = tensor(m)
    if len(axes := some_axes("rot90", axes, x.ndim)) != 2:
        raise ArgumentError(f"rot90: needs two axes, not {axes}")
    flipped = flip(x, [(), axes[1], axes, axes[0]][k % 4])
    return swapaxes(flipped, *axes) if k % 2 else flipped


def real(val: ArrayLike) -> Result:
    if is_number(val):
        return val.real
    x = tensor(val)
    return (result if type(val) is Scalar else wrap)(x.real if x.dtype.kind == "complex" else x)


def imag(val: ArrayLike) -> Result:
    if is_number(val):
        return val.imag
    x = tensor(val)
    part = x.imag if x.dtype.kind == "complex" else ingle.zeros_like(x)
    return result(part) if type(val) is Scalar else wrap(part)
