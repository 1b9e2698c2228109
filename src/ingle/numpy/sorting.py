"""Sorting. Every sort is stable, and a partition is a full sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import cast, host_array, tensor, tensors
from ingle.numpy.defaults import narrowed
from ingle.numpy.direct import directly
from ingle.numpy.errors import one_axis
from ingle.numpy.joining import along
from ingle.numpy.searching import as_index
from ingle.tensor.tensor import Tensor

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]


def _check(op: str, kind: str | None, order: None, stable: bool | None) -> None:
    if order is not None:
        raise ArgumentError(f"{op}: an array has no fields to order by")
    if kind is not None and (stable is not None or kind[:1].lower() not in ("q", "h", "m", "s")):
        raise ArgumentError(f"{op}: can't sort with kind={kind!r} and stable={stable}")


def order_by(keys: Sequence[Tensor], axis: int) -> Tensor:
    """The permutation that sorts by the last key, with ties broken by those before it."""
    order = None
    for key in keys:
        is_complex = key.dtype.kind == "complex"
        for part in (key.imag, key.real, key != key) if is_complex else (key,):
            part = cast(part, dtypes.uint8) if part.dtype is dtypes.bool_ else part.detach()
            if order is None:
                order = ingle.argsort(part, axis)
            else:
                step = ingle.argsort(ingle.take_along_axis(part, order, axis=axis), axis)
                order = ingle.take_along_axis(order, step, axis=axis)
    assert order is not None
    return order


def _stably(function: Any) -> Any:
    """NumPy's own function, for a call that names no algorithm."""
    return lambda x, axis=-1: function(x, axis, "stable")


@directly(_stably(np.sort))
def sort(
    a: ArrayLike, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> ndarray:
    _check("sort", kind, order, stable)
    x, axis = along("sort", a, axis)
    if x.dtype.kind in ("complex", "bool"):
        return wrap(ingle.take_along_axis(x, order_by([x], axis), axis=axis))
    return wrap(ingle.sort(x, axis).copy())


@directly(_stably(np.argsort))
def argsort(
    a: ArrayLike, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> ndarray:
    _check("argsort", kind, order, stable)
    x = tensor(a)
    x, axis = along("argsort", x if x.ndim else x.flatten(), axis)
    return wrap(as_index(order_by([x], axis)))


def sort_complex(a: ArrayLike) -> ndarray:
    x = sort(a)._tensor
    is_small = x.dtype is dtypes.complex64 or (x.dtype.is_integer and x.dtype.itemsize < 4)
    return wrap(cast(x, dtypes.complex64 if is_small else narrowed(dtypes.complex128, [x.dtype])))


def lexsort(keys: Any, axis: int = -1) -> ndarray:
    given = tensors(*keys)
    if not given:
        raise ArgumentTypeError("lexsort: needs at least one key")
    if len({each.shape for each in given}) > 1:
        raise ArgumentError("lexsort: all keys need the same shape")
    return wrap(as_index(order_by(given, one_axis("lexsort", axis, given[0].ndim))))


def _check_kth(op: str, x: Tensor, kth: Any, axis: int | None) -> None:
    x, axis = along(op, x, axis)
    places, size = host_array(kth), x.shape[axis]
    if places.dtype.kind not in "iu":
        raise DTypeError(f"{op}: kth must be integers, not {places.dtype}")
    if x.size and ((places < -size) | (places >= size)).any():
        raise ArgumentError(f"{op}: kth={kth} is out of bounds for size {size}")


def partition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: None = None
) -> ndarray:
    _check_kth("partition", x := tensor(a), kth, axis)
    return sort(x, axis, order=order)


def argpartition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: None = None
) -> ndarray:
    _check_kth("argpartition", x := tensor(a), kth, axis)
    return argsort(x, axis, order=order)
