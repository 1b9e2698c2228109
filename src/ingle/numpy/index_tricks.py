"""Objects that are indexed to make arrays, and iterators over arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.numpy.arrays import ArrayLike, Result, ndarray
from ingle.numpy.conversion import array, asarray, common_dtype, is_number, on_host, tensor
from ingle.numpy.creation import arange, linspace, meshgrid
from ingle.numpy.defaults import narrowed
from ingle.numpy.joining import concatenate, stack
from ingle.numpy.searching import flatnonzero
from ingle.numpy.shapes import broadcast_arrays, moveaxis

__all__ = ["broadcast", "c_", "ix_", "mgrid", "ndenumerate", "nditer", "ogrid", "r_"]


def _range(part: slice) -> ndarray:
    """An imaginary step is a number of points, which then include the end."""
    start, stop, step = (on_host(each) for each in (part.start, part.stop, part.step))
    if isinstance(step, complex | np.complexfloating):
        return linspace(start or 0, stop, int(abs(complex(step))))
    return arange(start or 0, stop, step)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Result:
        if isinstance(key, slice):
            return _range(key)
        ranges = [_range(each) for each in key]
        dtype = common_dtype(*map(tensor, ranges))
        grids = meshgrid(*[asarray(x, dtype) for x in ranges], sparse=self._sparse, indexing="ij")
        return grids if self._sparse else stack(grids)


mgrid = _Grid(sparse=False)
ogrid = _Grid(sparse=True)


class _Joiner:
    def __init__(self, axis: int, rank: int, first: int) -> None:
        self._settings = [axis, rank, first]

    def __getitem__(self, key: Any) -> ndarray:
        parts, settings = list(key) if isinstance(key, tuple) else [key], self._settings
        if parts and isinstance(parts[0], str):
            try:
                given = [int(each) for each in parts.pop(0).split(",")]
            except ValueError:
                raise ArgumentError("r_: a directive is up to three integers, as '0,2'") from None
            settings = given + settings[len(given) :]
        axis, rank, first = settings
        parts = [_range(each) if isinstance(each, slice) else each for each in parts]
        dtype = common_dtype(*[each if is_number(each) else tensor(each) for each in parts])
        return concatenate([_raised(asarray(each, dtype), rank, first) for each in parts], axis)


def _raised(a: ndarray, rank: int, first: int) -> ndarray:
    """`a` with at least `rank` axes, its own starting at `first`, or if negative, ending there."""
    if a.ndim >= rank:
        return a
    start = first if first >= 0 else first + rank - a.ndim + 1
    return moveaxis(array(a, ndmin=rank), range(rank - a.ndim, rank), range(start, start + a.ndim))


r_ = _Joiner(0, 1, -1)
c_ = _Joiner(-1, 2, 0)


def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    vectors = [asarray(each) for each in args]
    if any(each.ndim != 1 for each in vectors):
        raise ShapeError("ix_: each index must be a vector")
    vectors = [flatnonzero(each) if each.dtype == bool else each for each in vectors]
    vectors = [each if each.size else asarray(each, narrowed(dtypes.int64)) for each in vectors]
    return meshgrid(*vectors, sparse=True, indexing="ij")


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Result]]:
    a = asarray(arr)
    return ((index, a[index]) for index in np.ndindex(a.shape))


class broadcast:
    """The shape that arrays broadcast to, and their elements side by side."""

    def __init__(self, *arrays: ArrayLike) -> None:
        self._arrays = broadcast_arrays(*arrays)
        self.shape = self._arrays[0].shape if arrays else ()
        self.ndim, self.size, self.numiter = len(self.shape), math.prod(self.shape), len(arrays)

    def __iter__(self) -> Iterator[tuple[Result, ...]]:
        return zip(*[each.flat for each in self._arrays], strict=True)


class nditer:
    """The elements of some arrays in row-major order, as views without axes."""

    def __init__(self, op: Any, flags: Any = (), op_flags: Any = None) -> None:
        if unknown := set(flags or ()) - {"multi_index", "c_index", "zerosize_ok", "refs_ok"}:
            raise ArgumentError(f"nditer: the flags {sorted(unknown)} aren't supported")
        self.operands = broadcast_arrays(*(op if isinstance(op, list | tuple) else [op]))
        self.shape, self.itersize = self.operands[0].shape, self.operands[0].size
        self.reset()

    def reset(self) -> None:
        self.index, self._has_started = 0, False

    @property
    def finished(self) -> bool:
        return self.index >= self.itersize

    @property
    def multi_index(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.index, self.shape)))

    def iternext(self) -> bool:
        self.index += 1
        return not self.finished

    def __getitem__(self, position: int) -> ndarray:
        return self.operands[position][(*self.multi_index, ...)]

    def __setitem__(self, position: int, value: ArrayLike) -> None:
        self.operands[position][self.multi_index] = value

    def __iter__(self) -> nditer:
        return self

    def __next__(self) -> Any:
        self.index, self._has_started = self.index + self._has_started, True
        if self.finished:
            raise StopIteration
        views = tuple([self[position] for position in range(len(self.operands))])
        return views[0] if len(views) == 1 else views

    def __enter__(self) -> nditer:
        return self

    def __exit__(self, *error: object) -> None:
        pass
