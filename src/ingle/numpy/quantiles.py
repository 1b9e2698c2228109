"""Medians, quantiles and percentiles, by the methods of Hyndman and Fan (1996)."""

from __future__ import annotations

import math
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError
from ingle.functions.arguments import as_choice
from ingle.numpy.arrays import ArrayLike, Result, wrap
from ingle.numpy.conversion import WEAK, cast, common_dtype, deliver, is_known_true, tensor
from ingle.numpy.defaults import default_float, default_int, inexact_for
from ingle.numpy.errors import some_axes
from ingle.numpy.reductions import fitted_weights
from ingle.tensor.tensor import Tensor

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_DISCRETE = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_DISCRETE, *_PLOTTING_POSITIONS)


def _rank(method: str, n: Tensor, q: Tensor) -> Tensor:
    """Where among `n` sorted values a quantile lies."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    linear, steps = (n - 1) * q, n * q - 1
    match method:
        case "lower":
            return ingle.floor(linear)
        case "higher":
            return ingle.ceil(linear)
        case "nearest":
            return ingle.round(linear)
        case "midpoint":
            return (ingle.floor(linear) + ingle.ceil(linear)) / 2
        case "inverted_cdf":
            return ingle.ceil(steps)
        case "averaged_inverted_cdf":
            return ingle.where(steps % 1 == 0, steps + 0.5, ingle.ceil(steps))
        case "closest_observation":
            return ingle.round(n * q) - 1
    return linear


def _as_rows(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """`x` with the axes to reduce as one, at the end."""
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    moved = ingle.moveaxis(x, axes, tuple(range(-len(axes), 0)))
    return moved.reshape(*kept, math.prod(x.shape[each] for each in axes))


def _interpolated(rows: Tensor, q: Tensor, method: str, dtype: dtypes.DType, halves: bool) -> Any:
    ordered = ingle.sort(rows, -1)
    count = cast(ordered == ordered, q.dtype).sum(-1, keepdims=True)
    rank = ingle.maximum(ingle.minimum(_rank(method, count, q), count - 1), 0)
    below, above = (
        cast(ingle.take_along_axis(ordered, cast(each, default_int()), axis=-1), dtype)
        for each in (ingle.floor(rank), ingle.ceil(rank))
    )
    if method in _DISCRETE:
        return below
    share = cast(rank - ingle.floor(rank), dtype)
    if halves:
        return ingle.where(share == 0, below, (below + above) / 2)
    gap = above - below
    return ingle.where(share < 0.5, below + gap * share, above - gap * (1 - share))


def _weighted(rows: Tensor, weights: Tensor, q: Tensor) -> Tensor:
    if is_known_true(weights < 0):
        raise ArgumentError("quantile: the weights can't be negative")
    order = ingle.argsort(rows, -1)
    weights = ingle.where(rows == rows, cast(weights, q.dtype), 0)
    totals = ingle.cumulative_sum(ingle.take_along_axis(weights, order, axis=-1), -1)
    shares = (totals / totals[..., -1:])[..., None, :]
    rank = cast((shares < q[:, None]) | (shares == 0), default_int()).sum(-1)
    chosen = ingle.take_along_axis(order, rank.clip(0, rows.shape[-1] - 1), axis=-1)
    return ingle.take_along_axis(rows, chosen, axis=-1)


def _quantile(
    op: str, a: Any, q: Any, axis: Any, out: Any, method: str, keepdims: bool, weights: Any = None
) -> Result:
    x, method = tensor(a), as_choice(op, "method", method, *_METHODS)
    is_median = op.endswith("median")
    if x.dtype.kind == "complex":
        raise DTypeError(f"{op}: needs real numbers, not {x.dtype}")
    given = tensor(q, None, x.device.inner())
    shares = cast(given, default_float()) / (100 if op.endswith("percentile") else 1)
    if shares.ndim > 2 or (not is_median and is_known_true(~((shares >= 0) & (shares <= 1)))):
        raise ArgumentError(f"{op}: q must be a number or a vector in its range, not {wrap(given)}")
    dtype = inexact_for(x.dtype)
    if method in _DISCRETE:
        dtype = x.dtype
    elif type(q) not in WEAK:
        dtype = common_dtype(x, inexact_for(given.dtype))
    axes = some_axes(op, axis, x.ndim)
    rows = _as_rows(cast(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x, axes, keepdims)
    if not rows.shape[-1]:
        shape = (*rows.shape[:-1], shares.size)
        found = ingle.full(shape, math.nan, dtype=inexact_for(dtype), device=x.device)
    elif weights is None:
        found = _interpolated(rows, shares.flatten(), method, dtype, is_median)
    elif method == "inverted_cdf":
        weights = _as_rows(fitted_weights(op, weights, x, axis), axes, keepdims)
        found = cast(_weighted(rows, weights, shares.flatten()), dtype)
    else:
        raise ArgumentError(f"{op}: only the method 'inverted_cdf' takes weights, not {method!r}")
    if x.dtype.is_inexact and not op.startswith("nan"):
        found = ingle.where((rows != rows).any(-1, keepdims=True), math.nan, found)
    found = ingle.moveaxis(found, -1, 0).reshape(shares.shape + rows.shape[:-1])
    return deliver(op, found, out, "unsafe")


def median(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Result:
    return _quantile("median", a, 0.5, axis, out, "linear", keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Result:
    return _quantile("nanmedian", a, 0.5, axis, out, "linear", keepdims)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> Result:
    return _quantile("quantile", a, q, axis, out, method, keepdims, weights)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> Result:
    return _quantile("nanquantile", a, q, axis, out, method, keepdims, weights)


def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> Result:
    return _quantile("percentile", a, q, axis, out, method, keepdims, weights)


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> Result:
    return _quantile("nanpercentile", a, q, axis, out, method, keepdims, weights)
