"""Reductions that leave NaN out. A NaN element gets a gradient of 0."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.core.dtypes import DTypeLike
from ingle.core.shapes import Axes, Shape, reduced_shape
from ingle.functions.arguments import as_real, sorted_axes
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.precision import widened
from ingle.functions.reduce import statistics
from ingle.functions.reduce.norms import root_mean_square
from ingle.functions.reduce.sorting import argmax
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


def _filled(op: str, x: Tensor, value: float) -> Tensor:
    return where(x == x, x, value) if check_tensor(op, x).dtype.is_inexact else x


def nansum(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """`sum`, with NaN as 0."""
    return statistics.sum(_filled("nansum", x, 0), axis, dtype=dtype, keepdims=keepdims)


def nanprod(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """`prod`, with NaN as 1."""
    return statistics.prod(_filled("nanprod", x, 1), axis, dtype=dtype, keepdims=keepdims)


def nancumsum(x: Tensor, /, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """`cumulative_sum`, with NaN as 0."""
    return statistics.cumulative_sum(_filled("nancumsum", x, 0), axis, dtype=dtype)


def nancumprod(x: Tensor, /, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """`cumulative_prod`, with NaN as 1."""
    return statistics.cumulative_prod(_filled("nancumprod", x, 1), axis, dtype=dtype)


def _extreme(op: str, extreme: Op, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = sorted_axes(op, x, axis)
    loser = -math.inf if extreme is ops.max_ else math.inf
    found = apply(extreme, _filled(op, x, loser), axes=axes, keepdims=bool(keepdims))
    if not x.dtype.is_inexact:
        return found
    return where((x == x).any(axes, keepdims=keepdims), found, math.nan)


def nanmax(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element that isn't NaN, along some axes; NaN if there is none."""
    return _extreme("nanmax", ops.max_, x, axis, keepdims)


def nanmin(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element that isn't NaN, along some axes; NaN if there is none."""
    return _extreme("nanmin", ops.min_, x, axis, keepdims)


def _position(op: str, extreme: Op, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = check_tensor(op, x) == _extreme(op, extreme, x.detach(), axis, True)
    return where(found.any(axis, keepdims=keepdims), argmax(found, axis, keepdims=keepdims), -1)


def nanargmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax` of the elements that aren't NaN; -1 if there are none."""
    return _position("nanargmax", ops.max_, x, axis, keepdims)


def nanargmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin` of the elements that aren't NaN; -1 if there are none."""
    return _position("nanargmin", ops.min_, x, axis, keepdims)


def _count(x: Tensor, axes: Shape) -> Tensor:
    """How many elements aren't NaN, in the float to compute in."""
    dtype = dtypes.accumulator(dtypes.real_part(x.dtype))
    return converted((x == x).sum(axes, keepdims=True), dtype)


def _mean_where(is_number: Tensor, x: Tensor, axes: Shape, count: Tensor) -> Tensor:
    return where(is_number, x, 0).sum(axes, keepdims=True) / count


def nanmean(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average of the elements that aren't NaN, along some axes; NaN if there are none."""
    axes = sorted_axes("nanmean", x, axis)
    if not x.dtype.is_inexact:
        return statistics.mean(x, axes, keepdims=keepdims)
    mean = _mean_where(x == x, widened(x), axes, _count(x, axes))
    return converted(reshaped(mean, reduced_shape(x.shape, axes, bool(keepdims))), x.dtype)


def _spread(op: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    axes = sorted_axes(op, x, axis)
    if not x.dtype.is_inexact:
        plain = statistics.var if op == "nanvar" else statistics.std
        return plain(x, axes, correction=correction, keepdims=keepdims)
    is_number, count = x == x, _count(x, axes)
    # Taking off a rough mean first removes a large common offset exactly.
    shifted = widened(x) - _mean_where(is_number, widened(x.detach()), axes, count)
    deviations = where(is_number, shifted - _mean_where(is_number, shifted, axes, count), 0)
    deviations = abs(deviations) if x.dtype.kind == "complex" else deviations
    freedom = count - as_real(op, "correction", correction)
    is_defined = (freedom > 0) & (count > 0)
    freedom = where(is_defined, freedom, 1)
    if op == "nanvar":
        spread = (deviations * deviations).sum(axes, keepdims=True) / freedom
    else:
        spread = root_mean_square(deviations, axes, 1) / sqrt(freedom)
    spread = converted(where(is_defined, spread, math.nan), dtypes.real_part(x.dtype))
    return reshaped(spread, reduced_shape(x.shape, axes, bool(keepdims)))


def nanvar(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """`var` of the elements that aren't NaN; NaN if there are no more than `correction`."""
    return _spread("nanvar", x, axis, correction, keepdims)


def nanstd(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """`std` of the elements that aren't NaN; NaN if there are no more than `correction`."""
    return _spread("nanstd", x, axis, correction, keepdims)
