"""Reductions that skip NaN."""

from __future__ import annotations

import math
from typing import Any

import ingle
from ingle.numpy import reductions
from ingle.numpy.arrays import ArrayLike, Result, ndarray
from ingle.numpy.conversion import as_mask, cast, deliver, tensor
from ingle.numpy.errors import some_axes
from ingle.tensor.tensor import Tensor

__all__ = [
    "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar",
]  # fmt: skip


def _replaced(a: ArrayLike, filler: float) -> Tensor:
    x = tensor(a)
    return ingle.where(x != x, filler, x) if x.dtype.is_inexact else x


def _counted(op: str, x: Tensor, where: ArrayLike) -> Any:
    if not x.dtype.is_inexact:
        return where
    return x == x if where is True else (x == x) & as_mask(op, where, x.device)


def nansum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return reductions.sum(_replaced(a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return reductions.prod(_replaced(a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    return reductions.cumsum(_replaced(a, 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None
) -> ndarray:
    return reductions.cumprod(_replaced(a, 1), axis, dtype, out)


def _extreme(op: str, a: Any, axis: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x = tensor(a)
    reduce, filler = (reductions.max, -math.inf) if op == "nanmax" else (reductions.min, math.inf)
    found = reduce(_replaced(x, filler), axis, None, keepdims, initial, where)
    found = tensor(found, None, x.device.inner())
    if x.dtype.is_inexact and initial is None:
        is_missing = reductions.all(x != x, axis, keepdims=keepdims)
        found = ingle.where(tensor(is_missing, None, x.device.inner()), math.nan, found)
    return deliver(op, found, out, "unsafe")


def nanmax(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return _extreme("nanmax", a, axis, out, keepdims, initial, where)


def nanmin(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return _extreme("nanmin", a, axis, out, keepdims, initial, where)


def nanmean(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Result:
    x = tensor(a)
    return reductions.mean(x, axis, dtype, out, keepdims, where=_counted("nanmean", x, where))


def _variance(
    op: str, a: Any, axis: Any, dtype: Any, lost: float, keepdims: bool, where: Any, centre: Any
) -> tuple[Tensor, Any]:
    x = tensor(a)
    mask = _counted(op, x, where)
    found, wanted = reductions.variance(op, x, axis, dtype, lost, keepdims, mask, centre)
    if x.dtype.is_inexact:
        count = cast(mask, found.dtype).sum(some_axes(op, axis, x.ndim), keepdims=keepdims)
        found = ingle.where(count <= lost, math.nan, found)
    return found, wanted


def nanvar(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> Result:
    lost = reductions.lost_degrees("nanvar", ddof, correction)
    found, wanted = _variance("nanvar", a, axis, dtype, lost, keepdims, where, mean)
    return deliver("nanvar", cast(found, wanted), out, "unsafe")


def nanstd(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> Result:
    lost = reductions.lost_degrees("nanstd", ddof, correction)
    found, wanted = _variance("nanstd", a, axis, dtype, lost, keepdims, where, mean)
    return deliver("nanstd", cast(found.sqrt(), wanted), out, "unsafe")
