"""Histograms and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.numpy.arrays import ArrayLike, Result, Scalar, ndarray, result, wrap
from ingle.numpy.conversion import (
    cast,
    common_dtype,
    host_array,
    is_known_true,
    is_number,
    on_host,
    promoted,
    tensor,
    tensors,
)
from ingle.numpy.defaults import default_float, default_int, inexact_for, to_dtype
from ingle.numpy.errors import checked_by_numpy
from ingle.numpy.quantiles import percentile
from ingle.numpy.shapes import atleast_2d
from ingle.tensor.tensor import Tensor

__all__ = [
    "bincount", "corrcoef", "cov", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
]  # fmt: skip


def _totals(slots: Tensor, weights: Tensor | None, count: int) -> Tensor:
    if weights is None:
        weights = ingle.ones_like(slots, dtype=default_int())
    empty = ingle.zeros(count, dtype=weights.dtype, device=slots.device)
    return ingle.scatter(empty, slots, weights, axis=0, mode="add")


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> ndarray:
    slots = tensor(x)
    if slots.dtype.is_inexact and (slots.size or hasattr(x, "dtype")):
        raise DTypeError(f"bincount: counts integers, not {slots.dtype}")
    slots = cast(slots, default_int())
    low, high = ingle.read(slots.min(), slots.max()) if slots.size else (0, -1)
    if slots.ndim != 1 or low < 0 or minlength < 0:
        raise ArgumentError("bincount: needs a vector, and no negative element or minlength")
    if weights is not None:
        weights = tensor(weights, default_float(), slots.device.inner())
        if weights.shape != slots.shape:
            raise ShapeError(f"bincount: {slots.size} elements need a weight each")
    return wrap(_totals(slots, weights, max(int(high) + 1, minlength)))


def _bin_width(rule: str, x: ndarray) -> float:
    """That of one of NumPy's estimators, or 0 for a single bin."""
    n, span = x.size, float(x.max() - x.min())
    if rule in ("fd", "auto"):
        upper, lower = percentile(x, [75, 25]).tolist()
        width = 2 * (upper - lower) * n ** (-1 / 3)
        return (
            width if rule == "fd" else min(max(width, span / n**0.5 / 2), _bin_width("sturges", x))
        )
    if rule == "scott":
        return (24 * math.sqrt(math.pi) / n) ** (1 / 3) * float(x.std())
    if rule == "doane":
        if n <= 2 or not (spread := float(x.std())):
            return 0
        skew = abs(float((((x - x.mean()) / spread) ** 3).mean()))
        error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
        return span / (1 + math.log2(n) + math.log2(1 + skew / error))
    counts = {"sqrt": math.sqrt(n), "sturges": math.log2(n) + 1, "rice": 2 * n ** (1 / 3)}
    if rule not in counts:
        raise ArgumentError(f"histogram: {rule!r} is not a supported estimator for bins")
    return span / counts[rule]


def _edges(x: Tensor, bins: Any, span: Any) -> Array:
    """On the host, where NumPy works them out from the extremes alone."""
    bins, span = on_host(bins), on_host(span)
    extremes = np.empty(0, x.dtype.numpy)
    if x.size and span is None and not np.ndim(bins):
        extremes = np.array(ingle.read(x.min(), x.max()))
    with checked_by_numpy("histogram"):
        if isinstance(bins, str):
            low, high = np.histogram_bin_edges(extremes, 1, span).tolist()
            inside = wrap(cast(x[(x >= low) & (x <= high)], default_float()))
            width = _bin_width(bins, inside) if inside.size else 0
            width = max(width, 1) if width and x.dtype.is_integer else width
            bins = math.ceil((high - low) / width) if width else 1
        return np.histogram_bin_edges(extremes, bins, span)


def _samples(a: ArrayLike) -> Tensor:
    x = tensor(a).detach()
    return (cast(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x).flatten()


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None
) -> ndarray:
    x = _samples(a)
    return wrap(tensor(_edges(x, bins, range), None, x.device.inner()))


def _slots(x: Tensor, edges: Tensor, is_even: bool) -> Tensor:
    """Each element's bin, counted from 1. The first and last slots take what lies outside."""
    x, edges = promoted(x, edges)
    count = edges.size - 1
    if not is_even:
        return ingle.where(x == edges[-1], count, ingle.searchsorted(edges, x, side="right"))
    # A guess by arithmetic is at most one bin out, which the edges then settle.
    guess = (x - edges[0]) / (edges[-1] - edges[0]) * count
    guess = cast(guess, dtypes.index_dtype(count + 2)).clip(0, count - 1)
    slots = guess + 1 - (x < edges[guess]) + (~(x < edges[1:][guess]))
    return ingle.where(x == edges[-1], count, ingle.where(x == x, slots, 0))


def _weights_for(weights: ArrayLike, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    if weights is None:
        return None
    found = tensor(weights, None, like.device.inner())
    if found.shape != shape:
        raise ShapeError(f"histogram: shape {shape} needs a weight each, not {found.shape}")
    return found.flatten()


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, ndarray]:
    whole = tensor(a)
    x, shares = _samples(whole), _weights_for(weights, whole.shape, whole)
    edges = histogram_bin_edges(x, bins, range)
    slots = _slots(x, edges._tensor, is_even=not host_array(bins).ndim)
    counts = wrap(_totals(slots, shares, edges.size + 1)[1:-1].copy())
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum()
    return counts, edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, list[ndarray]]:
    points = tensor(sample)
    points = points.T if getattr(sample, "ndim", 0) == 2 else atleast_2d(points)._tensor
    bins = on_host(bins)
    bins = bins if np.iterable(bins) else [bins] * len(points)
    spans = [None] * len(points) if range is None else range
    if not len(bins) == len(spans) == len(points):
        raise ArgumentError(f"histogramdd: needs bins and a range for {len(points)} dimensions")
    columns = [_samples(each) for each in points]
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, spans, strict=True)]
    slots: Any = 0
    for column, each in zip(columns, edges, strict=True):
        slots = slots * (each.size + 1) + _slots(column, each._tensor, is_even=False)
    shape = [each.size + 1 for each in edges]
    totals = _totals(slots, _weights_for(weights, points.shape[1:], points), math.prod(shape))
    counts = wrap(totals.reshape(shape)[(slice(1, -1),) * len(shape)]).astype(float)
    if density:
        counts = counts / counts.sum()
        for axis, each in enumerate(edges):
            counts = counts / (each[1:] - each[:-1]).reshape(-1, *[1] * (len(shape) - axis - 1))
    return counts, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, ndarray, ndarray]:
    if not is_number(bins) and not isinstance(bins, Scalar) and len(bins) != 2:
        bins = [bins, bins]
    counts, edges = histogramdd(tensors(x, y), bins, range, density, weights)
    return counts, edges[0], edges[1]


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"cov: needs at most 2 axes, not shape {x.shape}")
    return x.T if x.ndim == 2 and not rowvar else atleast_2d(x)._tensor


def _observation_weights(name: str, given: ArrayLike, x: Tensor) -> Tensor:
    weights = tensor(given, dtypes.real_part(x.dtype), x.device.inner())
    if name == "fweights" and is_known_true(weights % 1 != 0):
        raise DTypeError("cov: fweights must be whole numbers")
    if weights.shape != x.shape[1:] or is_known_true(weights < 0):
        raise ArgumentError(f"cov: {name} must be {x.shape[1]} numbers that aren't negative")
    return weights


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> ndarray:
    parts = [_variables(each, rowvar) for each in tensors(*([m] if y is None else [m, y]))]
    dtype = common_dtype(*parts, default_float()) if dtype is None else inexact_for(to_dtype(dtype))
    x = ingle.concat([cast(each, dtype) for each in parts])
    lost = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        gaps = x - x.mean(1, keepdims=True)
        return wrap((gaps @ gaps.conj().T / max(x.shape[1] - lost, 0)).squeeze())
    counts: Any = 1 if fweights is None else _observation_weights("fweights", fweights, x)
    trust: Any = 1 if aweights is None else _observation_weights("aweights", aweights, x)
    weights = counts * trust
    total = weights.sum()
    gaps = x - (x * weights).sum(1, keepdims=True) / total
    freedom = (total - lost * (weights * trust).sum() / total).clip(0)
    return wrap((gaps @ (gaps * weights).conj().T / freedom).squeeze())


def corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None
) -> Result:
    c = cov(x, y, rowvar, dtype=dtype)._tensor
    if not c.ndim:
        return result(c / c)
    spreads = ingle.linalg.diagonal(c).real.sqrt()
    c = c / spreads[:, None] / spreads
    if c.dtype.kind == "complex":
        return wrap(ingle.to_complex(c.real.clip(-1, 1), c.imag.clip(-1, 1)))
    return wrap(c.clip(-1, 1))
