"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ArgumentError, ShapeError
from ingle.numpy.arrays import ArrayLike, Result, ndarray, wrap
from ingle.numpy.conversion import array, asarray, cast, common_dtype, destination, tensor, updating
from ingle.numpy.creation import arange, ones
from ingle.numpy.defaults import default_int
from ingle.numpy.direct import directly
from ingle.numpy.errors import one_axis
from ingle.numpy.indexing import cycled
from ingle.numpy.memory import read_only
from ingle.numpy.reductions import sum
from ingle.numpy.searching import nonzero
from ingle.numpy.shapes import at_least
from ingle.tensor.tensor import Tensor

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "fill_diagonal",
    "mask_indices", "trace", "tri", "tril", "tril_indices", "tril_indices_from", "triu",
    "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip

Indices = tuple[ndarray, ...]


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    x = at_least("diagonal", a, 2)
    axes = (one_axis("diagonal", axis1, x.ndim), one_axis("diagonal", axis2, x.ndim))
    return read_only(ingle.linalg.diagonal(ingle.moveaxis(x, axes, (-2, -1)), offset=offset))


@directly(np.ndarray.trace)
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Any = None,
) -> Result:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def diag(v: ArrayLike, k: int = 0) -> ndarray:
    x = tensor(v)
    return diagonal(x, k) if x.ndim == 2 else wrap(ingle.diag(x, k).copy())


def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    return diag(tensor(v).flatten(), k)


def _check_cube(op: str, x: Tensor) -> None:
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ShapeError(f"{op}: needs two or more axes of one length, not shape {x.shape}")


@updating
def fill_diagonal(a: ndarray, val: ArrayLike, wrap: bool = False) -> None:
    x = destination("fill_diagonal", a)
    if x.ndim == 2:
        columns = x.shape[1]
        flat = np.arange(0, x.size if wrap else min(x.size, columns * columns), columns + 1)
        places: Any = divmod(flat, max(columns, 1))
    else:
        _check_cube("fill_diagonal", x)
        places = (np.arange(len(x)),) * x.ndim
    values = tensor(val, x.dtype, x.device.inner()).flatten()
    if values.size:
        x[places] = cycled(values, places[0].shape)


def diag_indices(n: int, ndim: int = 2) -> Indices:
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> Indices:
    _check_cube("diag_indices_from", x := tensor(arr))
    return diag_indices(len(x), x.ndim)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, like: Any = None
) -> ndarray:
    return asarray(arange(N)[:, None] >= arange(-k, (N if M is None else M) - k), dtype)


def _as_matrices(op: str, m: ArrayLike) -> Tensor:
    x = at_least(op, m, 1)
    return x.broadcast_to((len(x), len(x))) if x.ndim == 1 else x


@directly(np.tril)
def tril(m: ArrayLike, k: int = 0) -> ndarray:
    return wrap(ingle.tril(_as_matrices("tril", m), k=k))


@directly(np.triu)
def triu(m: ArrayLike, k: int = 0) -> ndarray:
    return wrap(ingle.triu(_as_matrices("triu", m), k=k))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> Indices:
    return tuple(map(array, np.tril_indices(n, k, m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> Indices:
    return tuple(map(array, np.triu_indices(n, k, m)))


def _sides(op: str, arr: ArrayLike) -> tuple[int, ...]:
    if len(shape := tensor(arr).shape) != 2:
        raise ShapeError(f"{op}: needs a matrix, not shape {shape}")
    return shape


def tril_indices_from(arr: ArrayLike, k: int = 0) -> Indices:
    rows, columns = _sides("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> Indices:
    rows, columns = _sides("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> Indices:
    return nonzero(mask_func(ones((n, n), int), k))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ndarray:
    base = tensor(x)
    count = base.size if N is None else N
    if base.ndim != 1 or count < 0:
        raise ArgumentError(f"vander: needs a vector and N >= 0, not shape {base.shape} and {N}")
    base = cast(base, common_dtype(base, default_int()))
    factors = base[:, None].broadcast_to((base.size, max(count - 1, 0)))
    powers = ingle.cumulative_prod(factors, 1, dtype=base.dtype, include_initial=True)[:, :count]
    return wrap(powers if increasing else powers[:, ::-1])
