"""Counting elements in bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.host_data import convert
from ingle.core.public import public
from ingle.core.shapes import as_integer
from ingle.functions.arguments import as_real, host_tables
from ingle.functions.creation import asarray
from ingle.functions.elementwise.logic import where
from ingle.functions.interop import read
from ingle.functions.precision import widened, working_float
from ingle.functions.reduce.searching import searchsorted, weight_totals
from ingle.ir.checks import REAL, check_kind
from ingle.tensor.dispatch import filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@public("ingle")
class Histogram(NamedTuple):
    """What `histogram` returns."""

    counts: Tensor
    edges: Tensor


def _span(x: Tensor, given: Any) -> tuple[float, float]:
    if given is None:
        low, high = map(float, read(x.min(), x.max())) if x.size else (0.0, 1.0)
    elif isinstance(given, list | tuple) and len(given) == 2:
        low, high = (as_real("histogram", "a bound of the range", each) for each in given)
    else:
        raise ArgumentError(f"histogram: the range is a pair of numbers, not {given!r}")
    if not -math.inf < low <= high < math.inf:
        raise ArgumentError(f"histogram: the range {low} to {high} must be finite and ascend")
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _even_edges(x: Tensor, bins: Any, span: Any, dtype: DType) -> Tensor:
    if (count := as_integer("histogram", "bins", bins)) < 1:
        raise ArgumentError(f"histogram: needs at least one bin, got {count}")
    low, high = _span(x, span)
    with host_tables("histogram"):
        edges = convert(np.linspace(low, high, count + 1), dtype)
    if not (edges[:-1] < edges[1:]).all():
        raise ArgumentError(f"histogram: {dtype} can't cut {low} to {high} into {count} bins")
    return asarray(edges, device=x.device)


def _edges(x: Tensor, bins: Any, span: Any) -> Tensor:
    dtype = working_float(x.dtype, x.device)
    if isinstance(bins, list | tuple) or (isinstance(bins, np.ndarray) and bins.ndim):
        given = [as_real("histogram", "an edge", each) for each in bins]
        if given != sorted(given):
            raise ArgumentError(f"histogram: the edges must ascend, got {given}")
        bins = asarray(given, dtype=dtype, device=x.device)
    if not isinstance(bins, Tensor):
        return _even_edges(x, bins, span, dtype)
    if bins.ndim != 1 or bins.size < 2:
        raise ShapeError(f"histogram: needs a vector of at least 2 edges, got shape {bins.shape}")
    return bins.copy()


def histogram(
    x: Tensor,
    /,
    bins: int | Sequence[float] | Tensor = 10,
    range: tuple[float, float] | None = None,
    *,
    weights: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """How many elements lie in each bin, or the sum of their weights, and the bins' edges.

    `bins` is the ascending edges, or the number of equal bins in `range`. That defaults to the span
    of `x`, which is then read. A bin holds its left edge, and the last its right one too. NaN and
    elements outside are left out. With `density`, the histogram's integral is 1.
    """
    check_kind("histogram", check_tensor("histogram", x).dtype, REAL)
    if weights is not None and check_tensor("histogram", weights).shape != x.shape:
        raise ShapeError(f"histogram: shape {x.shape} needs a weight each, not {weights.shape}")
    values = widened(x.detach()).flatten()
    edges = _edges(values, bins, range)
    if weights is None:
        weights = filled(values.shape, 1, x.device.settings.int_dtype, x.device)
    # The first and last slots take what lies outside.
    slots = where(values == edges[-1], edges.size - 1, searchsorted(edges, values, side="right"))
    counts = weight_totals("histogram", slots, weights.flatten(), edges.size + 1)[1:-1]
    if density:
        dtype = edges.dtype if edges.dtype.is_inexact else x.device.settings.float_dtype
        shares = converted(counts, dtypes.accumulator(dtype))
        counts = converted(shares / shares.sum() / (edges[1:] - edges[:-1]), dtype)
    return Histogram(counts, edges)
