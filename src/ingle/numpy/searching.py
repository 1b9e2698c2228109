"""Finding elements, and converting between flat and full indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.functions.arguments import as_choice
from ingle.numpy.arrays import ArrayLike, Result, ndarray, result, wrap
from ingle.numpy.conversion import as_shape, cast, deliver, is_known_true, promoted, tensor, tensors
from ingle.numpy.defaults import default_int
from ingle.numpy.direct import directly
from ingle.numpy.direct_calls import on_several
from ingle.numpy.errors import one_axis, some_axes
from ingle.numpy.reductions import sum
from ingle.numpy.shapes import at_least, is_fortran_order
from ingle.tensor.masks import true_positions
from ingle.tensor.tensor import Tensor

__all__ = [
    "argmax", "argmin", "argwhere", "count_nonzero", "digitize", "flatnonzero", "nanargmax",
    "nanargmin", "nonzero", "ravel_multi_index", "searchsorted", "trim_zeros", "unravel_index",
]  # fmt: skip


def as_index(x: Tensor) -> Tensor:
    return cast(x, default_int())


def _position(op: str, find: Any, a: ArrayLike, axis: int | None, out: Any, keepdims: bool) -> Any:
    x = tensor(a)
    is_whole = axis is None or (not x.ndim and axis in (0, -1))
    axis = None if is_whole else one_axis(op, axis, x.ndim)
    if x.dtype.kind == "complex":  # Among the extreme real parts, the imaginary ones decide.
        extreme, other = (ingle.max, -math.inf) if op.endswith("max") else (ingle.min, math.inf)
        x = ingle.where(x.real == extreme(x.real, axis, keepdims=True), x.imag, other)
    x = cast(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x
    return deliver(op, as_index(find(x, axis, keepdims=keepdims)), out)


@directly(np.ndarray.argmax)
def argmax(
    a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Result:
    return _position("argmax", ingle.argmax, a, axis, out, keepdims)


@directly(np.ndarray.argmin)
def argmin(
    a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Result:
    return _position("argmin", ingle.argmin, a, axis, out, keepdims)


def _without_nans(op: str, a: ArrayLike, axis: int | None, filler: float) -> Tensor:
    x = tensor(a)
    if not x.dtype.is_inexact or not x.size:
        return x
    if is_known_true((x != x).all(some_axes(op, axis, x.ndim) if x.ndim else None)):
        raise ArgumentError(f"{op}: a slice has only NaN")
    return ingle.where(x != x, filler, x)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Result:
    return argmax(_without_nans("nanargmax", a, axis, -math.inf), axis, out, keepdims=keepdims)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Result:
    return argmin(_without_nans("nanargmin", a, axis, math.inf), axis, out, keepdims=keepdims)


@directly(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> ndarray:
    return wrap(as_index(true_positions(tensor(a, dtypes.bool_))))


def _unraveled(flat: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    places = []
    for size in shape[:0:-1]:
        places.append(flat % max(size, 1))
        flat = flat // max(size, 1)
    return [flat.copy(), *places[::-1]] if shape else []


@directly(np.ndarray.nonzero)
def nonzero(a: ArrayLike) -> tuple[ndarray, ...]:
    x = at_least("nonzero", a, 1)
    return tuple(map(wrap, _unraveled(flatnonzero(x)._tensor, x.shape)))


def argwhere(a: ArrayLike) -> ndarray:
    x = tensor(a)
    if not x.ndim:
        return argwhere(x[None])[:, :0]
    return wrap(ingle.stack([each._tensor for each in nonzero(x)], axis=1))


@directly(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> Result:
    return sum(tensor(a, dtypes.bool_), axis, keepdims=keepdims)


@on_several(np.searchsorted, 2, broadcasts=False)
def searchsorted(a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: Any = None) -> Result:
    ordered, values = promoted(a, v)
    if ordered.ndim != 1:
        raise ShapeError(f"searchsorted: searches a vector, not shape {ordered.shape}")
    if ordered.dtype is dtypes.bool_:
        ordered, values = cast(ordered, dtypes.uint8), cast(values, dtypes.uint8)
    sorter = None if sorter is None else tensor(sorter, None, ordered.device.inner())
    return result(as_index(ingle.searchsorted(ordered, values, side=side, sorter=sorter)))


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Result:
    values, edges = tensors(x, bins)
    if "complex" in (values.dtype.kind, edges.dtype.kind):
        raise DTypeError("digitize: needs real numbers")
    if edges.ndim != 1:
        raise ShapeError(f"digitize: the bins are a vector, not shape {edges.shape}")
    side = "left" if right else "right"
    if not is_known_true(edges[1:] < edges[:-1]):
        return searchsorted(edges, values, side)
    if is_known_true(edges[1:] > edges[:-1]):
        raise ArgumentError("digitize: the bins must be monotonically increasing or decreasing")
    return len(edges) - searchsorted(edges[::-1], values, side)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Any = None) -> ndarray:
    x, trim = tensor(filt), as_choice("trim_zeros", "trim", trim, "fb", "bf", "f", "b")
    key = [slice(None)] * x.ndim
    for each in some_axes("trim_zeros", axis, x.ndim):
        used = nonzero(x)[each]
        start = int(used.min()) if used.size and "f" in trim else 0
        stop = 0 if not used.size else int(used.max()) + 1 if "b" in trim else None
        key[each] = slice(start, stop)
    return wrap(x[tuple(key)])


def _integers(op: str, x: Tensor) -> Tensor:
    if x.dtype.is_inexact:
        raise DTypeError(f"{op}: indices are integers, not {x.dtype}")
    return as_index(x)


def unravel_index(indices: ArrayLike, shape: Any, order: Any = "C") -> tuple[Result, ...]:
    flat, shape = _integers("unravel_index", tensor(indices)), as_shape("unravel_index", shape)
    if is_known_true((flat < 0) | (flat >= math.prod(shape))):
        raise ArgumentError(f"unravel_index: an index is out of bounds for shape {shape}")
    step = -1 if is_fortran_order("unravel_index", order) else 1
    return tuple(map(result, _unraveled(flat, shape[::step])[::step]))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Result:
    op, shape = "ravel_multi_index", as_shape("ravel_multi_index", dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(shape):
        raise ArgumentError(f"{op}: shape {shape} needs {len(shape)} indices and modes")
    axes, flat = list(zip(tensors(*multi_index), shape, modes, strict=True)), tensor(0)
    for position, (index, size, how) in enumerate(
        axes[:: -1 if is_fortran_order(op, order) else 1]
    ):
        index, how = _integers(op, index), as_choice(op, "mode", how, "raise", "wrap", "clip")
        if how == "raise" and is_known_true((index < 0) | (index >= size)):
            raise ArgumentError(f"{op}: an index is out of bounds for shape {shape}")
        index = index % size if how == "wrap" else index.clip(0, size - 1)
        flat = flat * size + index if position else index
    return result(flat)
