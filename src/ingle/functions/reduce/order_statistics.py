"""Quantiles, the k-th least element and the most common one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.core.shapes import Axes, as_integer, reduced_shape, wrap_axis
from ingle.functions.arguments import as_choice, as_real, sorted_axes
from ingle.functions.creation import asarray
from ingle.functions.elementwise.arithmetic import ceil, floor, round
from ingle.functions.elementwise.floating import lerp
from ingle.functions.elementwise.logic import isfinite, isnan, where
from ingle.functions.precision import working_float
from ingle.functions.reduce.sorting import TopK, argmax, argsort, ranked_positions, sort
from ingle.functions.reduce.statistics import cumulative_max
from ingle.functions.shape.indexing import checked_index, positions, take_along_axis
from ingle.functions.shape.manipulation import moveaxis, reshape
from ingle.ir.checks import ORDERED, REAL, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor

Method: TypeAlias = Literal["linear", "lower", "higher", "midpoint", "nearest"]
Fractions: TypeAlias = float | Sequence[float] | Tensor


def _chosen(x: Tensor, indices: Tensor, axis: int, keepdims: bool) -> TopK:
    shape = reduced_shape(x.shape, (axis,), bool(keepdims))
    return TopK(reshaped(take_along_axis(x, indices, axis=axis), shape), reshaped(indices, shape))


def kthvalue(x: Tensor, k: int, /, axis: int = -1, *, keepdims: bool = False) -> TopK:
    """The `k`-th least element along an axis, from 1, and its position. NaN is the greatest."""
    axis = wrap_axis("kthvalue", axis, check_tensor("kthvalue", x).ndim)
    if not 1 <= (k := as_integer("kthvalue", "k", k)) <= x.shape[axis]:
        raise ArgumentError(
            f"kthvalue: k is from 1 to {x.shape[axis]} for shape {x.shape}, not {k}"
        )
    check_kind("kthvalue", x.dtype, ORDERED)
    rows, dtype = moveaxis(x.detach(), axis, -1), x.device.settings.int_dtype
    found = apply(ranked_positions, rows, starts=(k - 1,), count=1, dtype=dtype)
    return _chosen(x, moveaxis(found, -1, axis), axis, keepdims)


def mode(x: Tensor, /, axis: int = -1, *, keepdims: bool = False) -> TopK:
    """The most common element along an axis, and its last position. In a tie, the least wins."""
    axis = wrap_axis("mode", axis, check_tensor("mode", x).ndim)
    if not x.shape[axis]:
        raise ShapeError(f"mode: shape {x.shape} has no elements along axis {axis}")
    order = argsort(x, axis)
    ordered = take_along_axis(x.detach(), order, axis=axis)
    place = positions(x.shape[axis], x.device, x.ndim - axis - 1)
    before = reshaped((place - 1).clip(0), (1,) * axis + place.shape)
    starts_run = ordered != take_along_axis(ordered, before, axis=axis)
    run_lengths = place - cumulative_max(where(starts_run, place, 0), axis)
    end = argmax(run_lengths, axis, keepdims=True)
    return _chosen(x, take_along_axis(order, end, axis=axis), axis, keepdims)


def _fractions(op: str, q: Fractions, x: Tensor) -> Tensor:
    """`q` in the widest float, so that it tells apart the elements of a long axis."""
    dtype = working_float(dtypes.int64, x.device)
    if isinstance(q, Tensor):
        check_kind(op, q.dtype, REAL, "fractions")
        return converted(q, dtype)
    try:
        given = np.asarray(q, object)
    except ValueError:
        raise ArgumentTypeError(f"{op}: q is a number or a sequence of them, not {q!r}") from None
    checked = [as_real(op, "q", each, 0, 1) for each in given.flat]
    return asarray(np.reshape(checked, given.shape), dtype=dtype, device=x.device)


def _between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    is_plain = isfinite(high - low)
    stepped = lerp(where(is_plain, low, 0), where(is_plain, high, 0), weight)
    # A step can't be taken from an infinity, nor across more than the dtype's range.
    mixed = low * (1 - weight) + where(weight == 0, 0, high) * weight
    return where(is_plain, stepped, mixed)


def _at_ranks(ordered: Tensor, ranks: Tensor, method: str, dtype: DType) -> Tensor:
    """The elements of sorted rows at positions that needn't be whole."""

    def element(rank: Tensor) -> Tensor:
        # In float32, the last position of a long axis may have been rounded up.
        size = ordered.shape[-1]
        return take_along_axis(ordered, converted(rank, dtypes.index_dtype(size)).clip(0, size - 1))

    if rounding := {"lower": floor, "higher": ceil, "nearest": round}.get(method):
        return element(rounding(ranks.detach()))
    below, above = floor(ranks.detach()), ceil(ranks.detach())
    weight = (above - below) * 0.5 if method == "midpoint" else ranks - below
    wide = dtypes.accumulator(dtype) if ordered.dtype.is_inexact else ranks.dtype
    low, high = (converted(element(rank), wide) for rank in (below, above))
    return converted(_between(low, high, converted(weight, wide)), dtype)


def _is_outside(fractions: Tensor) -> Tensor:
    return ~((fractions >= 0) & (fractions <= 1))


@derived_gradient
@composite()
def _quantiles(ordered: Tensor, q: Tensor, *, method: str, skips_nan: bool, dtype: DType) -> Tensor:
    """Of sorted rows. A value between two elements has `dtype`."""
    last: Tensor | int = ordered.shape[-1] - 1
    if skips_nan and ordered.dtype.is_inexact:
        last = (last - isnan(ordered).sum(-1, keepdims=True)).clip(0)
    found = _at_ranks(ordered, q.clip(0, 1) * last, method, dtype)
    if not found.dtype.is_inexact:
        return found
    is_unknown = _is_outside(q)
    return where(
        is_unknown if skips_nan else is_unknown | isnan(ordered[..., -1:]), math.nan, found
    )


def _quantile(
    op: str, x: Tensor, q: Fractions, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    axes, method = sorted_axes(op, x, axis), as_choice(op, "the method", method, *get_args(Method))
    check_kind(op, x.dtype, REAL)
    if not (count := math.prod(x.shape[each] for each in axes)):
        raise ShapeError(f"{op}: shape {x.shape} has no elements along axes {axes}")
    fractions, kept = _fractions(op, q, x), reduced_shape(x.shape, axes, False)
    ordered = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), (*kept, count)))
    wanted = reshaped(fractions, (1,) * len(kept) + (fractions.size,))
    dtype = x.dtype if x.dtype.is_inexact else x.device.settings.float_dtype
    found = apply(_quantiles, ordered, wanted, method=method, skips_nan=skips_nan, dtype=dtype)
    if isinstance(q, Tensor) and not found.dtype.is_inexact:
        checked = apply(checked_index, -converted(_is_outside(wanted), dtypes.int32), size=1)
        found = found + converted(checked, found.dtype)
    shape = (*fractions.shape, *reduced_shape(x.shape, axes, bool(keepdims)))
    return reshape(moveaxis(found, -1, 0), shape)


def quantile(
    x: Tensor,
    q: Fractions,
    /,
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> Tensor:
    """The value below which a fraction `q` of the elements lie, along some axes; NaN if one is.

    The axes of `q` come first in the result. `method` says what to take between two elements, as in
    NumPy. A tensor `q` isn't read, so a fraction outside 0 to 1 gives NaN, or an `IndexingError`
    where the result is an integer.
    """
    return _quantile("quantile", x, q, axis, method, keepdims, skips_nan=False)


def nanquantile(
    x: Tensor,
    q: Fractions,
    /,
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`quantile` of the elements that aren't NaN; NaN if there are none."""
    return _quantile("nanquantile", x, q, axis, method, keepdims, skips_nan=True)


def nanmedian(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the elements that aren't NaN; NaN if there are none."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims, skips_nan=True)
