"""Joining and splitting arrays, and adding or dropping parts of one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import (
    cast,
    check_cast,
    common_dtype,
    deliver,
    host_array,
    on_host,
    tensor,
    tensors,
)
from ingle.numpy.defaults import to_dtype
from ingle.numpy.direct import directly
from ingle.numpy.direct_calls import on_several
from ingle.numpy.errors import checked_by_numpy, one_axis
from ingle.numpy.shapes import at_least, atleast_1d, atleast_2d, atleast_3d
from ingle.tensor.tensor import Tensor

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "delete", "dsplit",
    "dstack", "hsplit", "hstack", "insert", "row_stack", "split", "stack", "unstack", "vsplit",
    "vstack",
]  # fmt: skip

Arrays = Sequence[ArrayLike]


def _parts(op: str, arrays: Arrays) -> list[Tensor]:
    if not hasattr(arrays, "__getitem__"):
        raise ArgumentTypeError(f"{op}: needs a sequence of arrays, not a {type(arrays).__name__}")
    if not len(arrays):
        raise ArgumentError(f"{op}: needs at least one array")
    return tensors(*arrays)


def _in_one_dtype(op: str, parts: list[Tensor], out: Any, dtype: Any, casting: Any) -> list[Tensor]:
    if out is not None and dtype is not None:
        raise ArgumentTypeError(f"{op}: takes out or dtype, but not both")
    dtype = common_dtype(*parts) if dtype is None else to_dtype(dtype)
    for each in parts:
        check_cast(op, each.dtype, dtype, casting)
    return [cast(each, dtype) for each in parts]


@directly(np.concatenate, joins=True)
def concatenate(
    arrays: Arrays,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> ndarray:
    parts = _in_one_dtype("concatenate", _parts("concatenate", arrays), out, dtype, casting)
    if axis is None:
        parts, axis = [each.flatten() for each in parts], 0
    if not parts[0].ndim:
        raise ShapeError("concatenate: zero-dimensional arrays can't be joined")
    joined = ingle.concat(parts, axis=one_axis("concatenate", axis, parts[0].ndim))
    return deliver("concatenate", joined if len(parts) > 1 else joined.copy(), out, casting)


concat = concatenate


@directly(np.stack, joins=True)
def stack(
    arrays: Arrays, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ndarray:
    parts = _in_one_dtype("stack", _parts("stack", arrays), out, dtype, casting)
    joined = ingle.stack(parts, axis=one_axis("stack", axis, parts[0].ndim + 1))
    return deliver("stack", joined if len(parts) > 1 else joined.copy(), out, casting)


@directly(np.vstack, joins=True)
def vstack(tup: Arrays, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray:
    parts = [atleast_2d(each) for each in _parts("vstack", tup)]
    return concatenate(parts, 0, dtype=dtype, casting=casting)


row_stack = vstack


@directly(np.hstack, joins=True)
def hstack(tup: Arrays, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray:
    parts = [atleast_1d(each) for each in _parts("hstack", tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


def dstack(tup: Arrays) -> ndarray:
    return concatenate([atleast_3d(each) for each in _parts("dstack", tup)], 2)


@directly(np.column_stack, joins=True)
def column_stack(tup: Arrays) -> ndarray:
    parts = _parts("column_stack", tup)
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in parts], 1)


def _depth(blocks: Any) -> int:
    if type(blocks) is tuple:
        raise ArgumentTypeError("block: only lists can arrange blocks, not tuples")
    if type(blocks) is not list:
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ArgumentError("block: the lists can't be empty, and must all be equally deep")
    return depths.pop() + 1


def block(arrays: Any) -> ndarray:
    def joined(blocks: Any, depth: int) -> Tensor:
        if not depth:
            return tensor(blocks)
        parts = [joined(each, depth - 1) for each in blocks]
        rank = max(depth, *(each.ndim for each in parts))
        parts = [each.reshape((1,) * (rank - each.ndim) + each.shape) for each in parts]
        return concatenate(parts, -depth)._tensor

    return wrap(joined(arrays, _depth(arrays)).copy())


@on_several(np.append, 2, broadcasts=False)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    return concatenate((arr, values), axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    whole = at_least("unstack", x, 1)
    return tuple(wrap(ingle.moveaxis(whole, one_axis("unstack", axis, whole.ndim), 0)))


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    x, cuts = tensor(ary), host_array(indices_or_sections)
    axis = one_axis("array_split", axis, x.ndim)
    if cuts.ndim:
        edges = [0, *cuts.tolist(), x.shape[axis]]
    elif (count := int(cuts)) > 0:
        each, extra = divmod(x.shape[axis], count)
        edges = [i * each + min(i, extra) for i in range(count + 1)]
    else:
        raise ArgumentError(f"array_split: needs at least one section, not {count}")
    before = (slice(None),) * axis
    return [wrap(x[(*before, slice(*pair))]) for pair in itertools.pairwise(edges)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    x, cuts = tensor(ary), host_array(indices_or_sections)
    size = x.shape[one_axis("split", axis, x.ndim)]
    if not cuts.ndim and size % int(cuts):
        raise ArgumentError(f"split: {size} elements don't divide equally into {cuts} sections")
    return array_split(x, cuts, axis)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    x = at_least("hsplit", ary, 1)
    return split(x, indices_or_sections, min(x.ndim - 1, 1))


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    return split(at_least("vsplit", ary, 2), indices_or_sections, 0)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    return split(at_least("dsplit", ary, 3), indices_or_sections, 2)


def along(op: str, a: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """An array and one of its axes. With `None`, the flattened array."""
    x = tensor(a)
    return (x.flatten(), 0) if axis is None else (x, one_axis(op, axis, x.ndim))


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> ndarray:
    x, axis = along("delete", arr, axis)
    with checked_by_numpy("delete"):
        kept = np.delete(np.arange(x.shape[axis]), on_host(obj))
    return wrap(x[(*(slice(None),) * axis, kept)])


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> ndarray:
    x, axis = along("insert", arr, axis)
    size, before = x.shape[axis], (slice(None),) * axis
    new = tensor(values, x.dtype, x.device.inner())
    places = np.arange(size)[obj] if isinstance(obj, slice) else host_array(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    if places.ndim > 1:
        raise ArgumentError(f"insert: needs one index or a vector, not shape {places.shape}")
    if places.size and (
        places.dtype.kind not in "iu" or places.min() < -size or places.max() > size
    ):
        raise IndexingError(f"insert: {places} are no indices for an axis of size {size}")
    if places.size == 1:
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        new = new if places.ndim else ingle.moveaxis(new, 0, axis)
        places = np.repeat(places.ravel(), new.shape[axis])
    added = ingle.zeros(
        (*x.shape[:axis], places.size, *x.shape[axis + 1 :]), dtype=x.dtype, device=x.device
    )
    added[...] = new
    order = np.insert(np.arange(size), places.astype(int), size + np.arange(places.size))
    return wrap(ingle.concat([x, added], axis=axis)[(*before, order)])
