"""Sums, extremes and moments, and running totals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.functions.precision import widened
from ingle.functions.reduce import statistics
from ingle.numpy.arithmetic import add, maximum, minimum, multiply, subtract
from ingle.numpy.arrays import ArrayLike, Result, ndarray, result
from ingle.numpy.conversion import as_mask, cast, common_dtype, deliver, is_known_true, tensor
from ingle.numpy.defaults import default_float, inexact_for, to_dtype
from ingle.numpy.direct import directly
from ingle.numpy.errors import ZeroError, one_axis, some_axes
from ingle.numpy.logic import logical_and, logical_or
from ingle.numpy.masked import whole_and_mask
from ingle.numpy.ufuncs import ufunc
from ingle.tensor.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "average", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


@directly(np.ndarray.sum)
def sum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    if axis is None and not keepdims and where is True and (parts := whole_and_mask(a)):
        a, where = parts
    return add.reduce(a, axis, dtype, out, keepdims, initial, where)


@directly(np.ndarray.prod)
def prod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return multiply.reduce(a, axis, dtype, out, keepdims, initial, where)


@directly(np.ndarray.max)
def max(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return maximum.reduce(a, axis, None, out, keepdims, initial, where)


@directly(np.ndarray.min)
def min(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Result:
    return minimum.reduce(a, axis, None, out, keepdims, initial, where)


amax, amin = max, min


@directly(np.ndarray.all)
def all(
    a: ArrayLike, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Result:
    return logical_and.reduce(a, axis, bool, out, keepdims, None, where)


@directly(np.ndarray.any)
def any(
    a: ArrayLike, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Result:
    return logical_or.reduce(a, axis, bool, out, keepdims, None, where)


def ptp(a: ArrayLike, axis: Any = None, out: Any = None, keepdims: bool = False) -> Result:
    x = tensor(a)
    return subtract(max(x, axis, keepdims=keepdims), min(x, axis, keepdims=keepdims), out=out)


def for_moments(a: ArrayLike, dtype: Any) -> tuple[Tensor, dtypes.DType]:
    """The values to compute a mean from, and its dtype."""
    x = tensor(a)
    wanted = inexact_for(x.dtype) if dtype is None else to_dtype(dtype)
    return widened(cast(x, inexact_for(wanted))), wanted


def masked_mean(x: Tensor, axes: Any, keepdims: bool, mask: Tensor, lost: float = 0) -> Tensor:
    """The sum where a mask is true, divided by its count less `lost`."""
    count = cast(mask.broadcast_to(x.shape), dtypes.real_part(x.dtype)).sum(axes, keepdims=keepdims)
    return ingle.where(mask, x, 0).sum(axes, keepdims=keepdims) / (count - lost).clip(0)


@directly(np.ndarray.mean)
def mean(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Result:
    if axis is None and not keepdims and where is True and (parts := whole_and_mask(a)):
        a, where = parts
    x, wanted = for_moments(a, dtype)
    axes = some_axes("mean", axis, x.ndim)
    if where is True:
        found = statistics.mean(x, axes, keepdims=keepdims) if axes else x.copy()
    else:
        found = masked_mean(x, axes, keepdims, as_mask("mean", where, x.device))
    return deliver("mean", cast(found, wanted), out, "unsafe")


def variance(
    op: str, a: Any, axis: Any, dtype: Any, lost: float, keepdims: bool, where: Any, centre: Any
) -> tuple[Tensor, dtypes.DType]:
    """The variance before it is rounded, and the dtype to round it to."""
    x, wanted = for_moments(a, dtype)
    axes = some_axes(op, axis, x.ndim)
    count = math.prod(x.shape[each] for each in axes)
    if where is True and centre is None and axes and count > lost >= 0 and x.dtype.kind == "float":
        return statistics.var(x, axes, correction=lost, keepdims=keepdims), wanted
    mask = as_mask(op, where, x.device)
    centre = (
        masked_mean(x, axes, True, mask) if centre is None else tensor(centre, x.dtype, x.device)
    )
    gaps = ingle.where(mask, x - centre, 0)
    squares = gaps.real**2 + gaps.imag**2 if x.dtype.kind == "complex" else gaps * gaps
    rounded = dtypes.real_part(wanted) if dtype is None else wanted
    return masked_mean(squares, axes, keepdims, mask, lost), rounded


def lost_degrees(op: str, ddof: float, correction: float | None) -> float:
    if correction is not None and ddof:
        raise ArgumentError(f"{op}: takes ddof or correction, but not both")
    return float(ddof if correction is None else correction)


@directly(np.ndarray.var)
def var(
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
    lost = lost_degrees("var", ddof, correction)
    found, wanted = variance("var", a, axis, dtype, lost, keepdims, where, mean)
    return deliver("var", cast(found, wanted), out, "unsafe")


@directly(np.ndarray.std)
def std(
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
    lost = lost_degrees("std", ddof, correction)
    found, wanted = variance("std", a, axis, dtype, lost, keepdims, where, mean)
    return deliver("std", cast(found.sqrt(), wanted), out, "unsafe")


def fitted_weights(op: str, weights: ArrayLike, x: Tensor, axis: Any) -> Tensor:
    """Weights for each element, or for the elements along some axes, in `x`'s shape."""
    found = tensor(weights, None, x.device.inner())
    if found.shape == x.shape:
        return found
    if axis is None:
        raise ArgumentTypeError(f"{op}: weights of another shape than {x.shape} need an axis")
    axes = some_axes(op, axis, x.ndim)
    if found.shape != tuple(x.shape[each] for each in axes):
        raise ShapeError(f"{op}: weights of shape {found.shape} don't fit {x.shape} at {axis}")
    found = found.reshape(found.shape + (1,) * (x.ndim - len(axes)))
    return ingle.moveaxis(found, tuple(range(len(axes))), axes).broadcast_to(x.shape)


def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Result:
    x = tensor(a)
    axes = some_axes("average", axis, x.ndim)
    if weights is None:
        found = tensor(mean(x, axes, keepdims=keepdims), None, x.device.inner())
        total = ingle.full_like(found, math.prod(x.shape[each] for each in axes))
    else:
        shares = fitted_weights("average", weights, x, axis)
        dtype = common_dtype(x, shares, *([] if x.dtype.is_inexact else [default_float()]))
        total = cast(shares, dtype).sum(axes, keepdims=keepdims)
        if is_known_true(total == 0):
            raise ZeroError("average: the weights sum to zero, and can't be normalized")
        found = (cast(x, dtype) * cast(shares, dtype)).sum(axes, keepdims=keepdims) / total
    return (result(found), result(total)) if returned else result(found)


def _running(function: ufunc, a: ArrayLike, axis: int | None, dtype: Any, out: Any) -> ndarray:
    x = tensor(a)
    return function.accumulate(
        x.flatten() if axis is None or not x.ndim else x, axis or 0, dtype, out
    )


@directly(np.ndarray.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    return _running(add, a, axis, dtype, out)


@directly(np.ndarray.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    return _running(multiply, a, axis, dtype, out)


def _cumulative(function: ufunc, a: Any, axis: Any, dtype: Any, out: Any, initial: bool) -> ndarray:
    op, x = function.__name__, tensor(a)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{op}: a running total of shape {x.shape} needs an axis")
    found = _running(function, x, axis, dtype, None)._tensor
    if initial:
        axis = one_axis(op, axis or 0, found.ndim)
        widths = [(int(each == axis), 0) for each in range(found.ndim)]
        found = ingle.pad(found, widths, constant_values=function.identity)
    return deliver(op, found, out, "unsafe")


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> ndarray:
    return _cumulative(add, x, axis, dtype, out, include_initial)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> ndarray:
    return _cumulative(multiply, x, axis, dtype, out, include_initial)
