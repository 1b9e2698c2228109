"""Picking elements by indices or conditions, and putting them back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ingle.functions.arguments import as_choice
from ingle.ir import ops
from ingle.numpy.arrays import ArrayLike, Result, ndarray, wrap
from ingle.numpy.conversion import (
    cast,
    common_dtype,
    deliver,
    destination,
    device_of,
    is_known_true,
    is_number,
    promoted,
    tensor,
    tensors,
    updating,
)
from ingle.numpy.creation import counting
from ingle.numpy.defaults import default_int
from ingle.numpy.direct_calls import on_several
from ingle.numpy.indexing import cycled
from ingle.numpy.joining import along
from ingle.numpy.searching import flatnonzero, nonzero
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor

__all__ = [
    "choose", "compress", "extract", "place", "put", "put_along_axis", "putmask", "select", "take",
    "take_along_axis", "where",
]  # fmt: skip


def _indices(op: str, given: ArrayLike, like: Tensor, size: int, mode: str = "raise") -> Tensor:
    x = tensor(given, None, like.device.inner())
    if x.dtype.is_inexact and hasattr(given, "dtype"):
        raise DTypeError(f"{op}: indices are integers, not {x.dtype}")
    x = cast(x, default_int())
    mode = as_choice(op, "mode", mode, "raise", "wrap", "clip")
    if (x.size and not size) or (mode == "raise" and is_known_true((x < -size) | (x >= size))):
        raise IndexingError(f"{op}: an index is out of bounds for size {size}")
    return x % max(size, 1) if mode == "wrap" else x.clip(0, size - 1) if mode == "clip" else x


@on_several(np.take, 2, broadcasts=False)
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Result:
    x = tensor(a, None, device_of([indices]))
    x, axis = along("take", x if x.ndim else x.flatten(), axis)
    chosen = _indices("take", indices, x, x.shape[axis], mode)
    taken = x[(*(slice(None),) * axis, chosen.flatten())]
    return deliver("take", taken.reshape(x.shape[:axis] + chosen.shape + x.shape[axis + 1 :]), out)


def _key_along(op: str, x: Tensor, indices: ArrayLike, axis: int) -> tuple[Tensor, ...]:
    chosen = tensor(indices, None, x.device.inner())
    if not chosen.dtype.is_integer:
        raise IndexingError(f"{op}: indices are integers, not {chosen.dtype}")
    if chosen.ndim != x.ndim:
        raise ShapeError(f"{op}: indices of shape {chosen.shape} don't match shape {x.shape}")
    return tuple(
        chosen if i == axis else counting(size, x).reshape((size,) + (1,) * (x.ndim - i - 1))
        for i, size in enumerate(x.shape)
    )


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> ndarray:
    x, axis = along("take_along_axis", tensor(arr, None, device_of([indices])), axis)
    chosen = _key_along("take_along_axis", x, indices, axis)[axis]
    return wrap(ingle.take_along_axis(x, chosen, axis=axis))


@updating
def put_along_axis(arr: ndarray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    whole = destination("put_along_axis", arr)
    x, axis = along("put_along_axis", whole, axis)
    x = x.copy()
    wrap(x)[_key_along("put_along_axis", x, indices, axis)] = values
    whole[...] = x.reshape(whole.shape)


@updating
def put(a: ndarray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    x = destination("put", a)
    wrap(x).flat[wrap(_indices("put", ind, x, x.size, mode).flatten())] = v


def _mask_for(op: str, x: Tensor, mask: ArrayLike) -> Tensor:
    found = tensor(mask, dtypes.bool_, x.device.inner())
    if found.size != x.size:
        raise ShapeError(f"{op}: a mask of shape {found.shape} doesn't fit shape {x.shape}")
    return found.reshape(x.shape)


@updating
def putmask(a: ndarray, /, mask: ArrayLike, values: ArrayLike) -> None:
    x = destination("putmask", a)
    chosen, new = _mask_for("putmask", x, mask), tensor(values, x.dtype, x.device.inner())
    if new.size:
        x[...] = ingle.where(chosen, cycled(new.flatten(), x.shape), x)


@updating
def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    x = destination("place", arr)
    chosen = flatnonzero(_mask_for("place", x, mask))
    if chosen.size and not tensor(vals).size:
        raise ArgumentError("place: can't insert from an empty array")
    wrap(x).flat[chosen] = vals


@on_several(np.where, 3)
def where(condition: ArrayLike, /, *values: ArrayLike) -> Result:
    """`where(condition, x, y)` chooses between `x` and `y`; `where(condition)` is `nonzero`."""
    if not values:
        return nonzero(condition)
    if len(values) != 2:
        raise ArgumentError("where: give both x and y, or neither")
    device = device_of([condition, *values])
    mask = tensor(condition, dtypes.bool_, device)
    given = [each if is_number(each) else tensor(each, None, device) for each in values]
    dtype = common_dtype(*given)
    x, y = (each if type(each) is float else tensor(each, dtype, device) for each in given)
    return wrap(apply(ops.where, mask, tensor(x, dtype, device) if type(y) is float else x, y))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: ArrayLike = 0) -> ndarray:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError("select: needs as many choices as conditions, and at least one")
    conditions = tensors(*condlist)
    if any(each.dtype is not dtypes.bool_ for each in conditions):
        raise DTypeError("select: the conditions must be arrays of bools")
    *choices, chosen = promoted(*choicelist, default, weak=True, device=conditions[0].device)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = ingle.where(condition, choice, chosen)
    return wrap(chosen)


def choose(a: ArrayLike, choices: Sequence[Any], out: Any = None, mode: str = "raise") -> Result:
    index = tensor(a, None, device_of(choices))
    if not len(choices):
        raise ArgumentError("choose: needs at least one choice")
    if mode == "raise" and is_known_true((index < 0) | (index >= float(len(choices)))):
        raise ArgumentError(f"choose: an index is out of bounds for {len(choices)} choices")
    index = _indices(
        "choose", wrap(index), index, len(choices), "clip" if mode == "raise" else mode
    )
    options = promoted(*choices, weak=True, device=index.device)
    index, *options = ingle.broadcast_arrays(index, *options)
    return deliver(
        "choose", ingle.take_along_axis(ingle.stack(options), index[None], axis=0)[0], out
    )


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None
) -> ndarray:
    mask, x = tensors(condition, a)
    if mask.ndim != 1:
        raise ShapeError(f"compress: the condition is a vector, not shape {mask.shape}")
    return take(x, flatnonzero(mask), axis, out)


def extract(condition: ArrayLike, arr: ArrayLike) -> ndarray:
    mask, x = tensors(condition, arr)
    return compress(mask.flatten(), x)
