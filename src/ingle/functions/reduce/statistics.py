"""Sums, products, extremes, means and variances, and their cumulative forms."""

from __future__ import annotations

import builtins
import math

from ingle.core import dtypes
from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, DTypeError
from ingle.core.modes import ACTIVE
from ingle.core.shapes import (
    Axes,
    Shape,
    reduced_shape,
    with_size,
    wrap_axis,
)
from ingle.functions.arguments import as_count, as_real, sorted_axes
from ingle.functions.autocasting import autocasts_to_float32, to_float32
from ingle.functions.elementwise.exact_integers import difference
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.precision import widened
from ingle.functions.reduce.norms import root_mean_square
from ingle.functions.shape.indexing import positions, scatter_sum
from ingle.functions.shape.manipulation import along, concat, flip, moveaxis
from ingle.ir import ops
from ingle.ir.op import Call, Op
from ingle.tensor.batching import batching, linear, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.placement import alias
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def _reduce(op: Op, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return apply(op, x, axes=sorted_axes(op.name, x, axis), keepdims=bool(keepdims))


def _aligned(reduced: Tensor, call: Call) -> Tensor:
    """A reduction's result, or its gradient, with the reduced axes back at size 1."""
    return reshaped(reduced, reduced_shape(call.inputs[0].shape, call.attrs["axes"], True))


def _for_reduction(op: str, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """`x` in the dtype of its sum or product: at least the default integer's width."""
    check_tensor(op, x)
    if dtype is not None:
        return converted(x, as_dtype(dtype))
    if x.dtype.is_inexact:
        return x
    itemsize = builtins.max(x.dtype.itemsize, x.device.settings.int_dtype.itemsize)
    return converted(
        x, dtypes.sized("unsigned" if x.dtype.kind == "unsigned" else "signed", itemsize)
    )


def for_sums(op: str, x: Tensor, dtype: DTypeLike | None, count: int) -> Tensor:
    """`_for_reduction`, or int64 if a sum of `count` elements could overflow that dtype."""
    wide = _for_reduction(op, x, dtype)
    if dtype is not None or wide.dtype.itemsize in (x.dtype.itemsize, 8):
        return wide
    low, high = (0, 1) if x.dtype is dtypes.bool_ else dtypes.integer_range(x.dtype)
    least, greatest = dtypes.integer_range(wide.dtype)
    if least <= count * low and count * high <= greatest:
        return wide
    if not x.device.supports_dtype(dtypes.int64):
        raise DTypeError(
            f"{op}: {count} elements of {x.dtype} may overflow {wide.dtype}, and {x.device} has no "
            f"int64; pass dtype=float32, or dtype={wide.dtype} if the total fits"
        )
    return converted(x, dtypes.int64)  # Unlike uint64, it mixes with every narrower integer.


def sum(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum along some axes; by default, all."""
    if ACTIVE:
        (x,) = to_float32(x)
    axes = sorted_axes("sum", x, axis)
    if dtype is not None or not x._type.dtype.is_inexact:
        x = for_sums("sum", x, dtype, _count(x, axes))
    return apply(ops.sum_, x, axes=axes, keepdims=bool(keepdims))


gradient(ops.sum_, lambda g, call: broadcasted(_aligned(g, call), call.inputs[0].shape))


def prod(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product along some axes; by default, all."""
    if ACTIVE:
        (x,) = to_float32(x)
    return _reduce(ops.prod, _for_reduction("prod", x, dtype), axis, keepdims)


def _prod_gradient(g: Tensor, x: Tensor, axes: tuple[int, ...], call: Call) -> Tensor:
    """The product of the elements before each, times that of those after it.

    Dividing the whole product by each would fail at zeros, and wherever it over- or underflows.
    """
    ends = range(-len(axes), 0)
    last = moveaxis(x, axes, ends)
    rows = reshaped(last, (*reduced_shape(x.shape, axes, False), _count(x, axes)))
    before, after = (
        _scan("prod", each, -1, 1)[..., :-1]
        for each in (widened(rows), flip(widened(rows), axis=-1))
    )
    others = reshaped(before * flip(after, axis=-1), last.shape)
    return _aligned(g, call) * moveaxis(others, ends, axes)


gradient(ops.prod, _prod_gradient)


def max(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element along some axes; NaN if there is one."""
    return _reduce(ops.max_, x, axis, keepdims)


def min(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element along some axes; NaN if there is one."""
    return _reduce(ops.min_, x, axis, keepdims)


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, call: Call) -> Tensor:
    """Ties share the gradient equally."""
    won = (x == _aligned(out, call)) | (x != x)
    return where(won, _aligned(g, call) / sum(won, call.attrs["axes"], keepdims=True), 0)


gradient(ops.max_, _extreme_gradient)
gradient(ops.min_, _extreme_gradient)


def _any_or_all(name: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = sorted_axes(name, x, axis)
    if x.size == 0:
        return filled(reduced_shape(x.shape, axes, keepdims), name == "all", dtypes.bool_, x.device)
    return (min if name == "all" else max)(converted(x, dtypes.bool_), axes, keepdims=keepdims)


def any(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is true, along some axes."""
    return _any_or_all("any", x, axis, keepdims)


def all(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is true, along some axes."""
    return _any_or_all("all", x, axis, keepdims)


def _count(x: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _plus(whole: Tensor, part: Tensor) -> Tensor:
    """An integer plus a small float, rounded once: the integer's rounding error is added back."""
    rounded = converted(whole, part.dtype)
    return rounded + (difference(whole, rounded, part.dtype) + part)


def _divmod_of_sum(x: Tensor, axes: tuple[int, ...], count: int) -> tuple[Tensor, Tensor]:
    """The quotient and remainder of a sum by `count`. The sum itself may be past 64 bits."""

    def total(terms: Tensor) -> Tensor:
        return apply(ops.sum_, converted(terms, wide), axes=axes, keepdims=True)

    wide = dtypes.uint64 if x.dtype is dtypes.uint64 else dtypes.int64
    if x.dtype.itemsize < 8 and count < 2**31:
        return (whole := total(x)) // count, whole % count
    x = converted(x, wide)
    upper, lower = total(x >> 32), converted(total(x & 0xFFFFFFFF), dtypes.uint64)
    carried = converted(upper % count, dtypes.uint64) << 32
    rest = carried % count + lower % count
    quotient = converted(carried // count + lower // count + rest // count, wide)
    return (upper // count << 32) + quotient, converted(rest % count, wide)


@composite()
def _integer_mean(x: Tensor, *, axes: tuple[int, ...], dtype: DType, has_int64: bool) -> Tensor:
    count, wide = _count(x, axes), dtypes.accumulator(dtype)

    def plain_mean(terms: Tensor) -> Tensor:
        return converted(apply(ops.sum_, terms, axes=axes, keepdims=True), wide) / count

    if count * dtypes.integer_range(x.dtype)[1] < 2**24 or x.dtype is dtypes.bool_ or not x.size:
        return converted(plain_mean(converted(x, dtypes.index_dtype(count))), dtype)
    if not has_int64:  # Estimate the mean in floats, then add the mean of the residuals.
        x = converted(x, dtypes.int32) if x.dtype.itemsize < 4 else x
        estimate = converted(plain_mean(converted(x, wide)), x.dtype)
        return converted(_plus(estimate, plain_mean(difference(x, estimate, wide))), dtype)
    whole, rest = _divmod_of_sum(x, axes, count)
    # Near 0 the quotient and the remainder could cancel, but there the whole sum fits a float.
    is_small = abs(converted(whole, wide)) <= builtins.max(2.0**24 / count, 2)
    small = converted(whole * count + rest, wide) / count
    large = _plus(whole, converted(rest, wide) / count)
    return converted(apply(ops.where, is_small, small, large), dtype)


def _mean_of_integers(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """The mean of integers or bools, in the default float."""
    dtype, has_int64 = x.device.settings.float_dtype, x.device.supports_dtype(dtypes.int64)
    result = apply(_integer_mean, x, axes=axes, dtype=dtype, has_int64=has_int64)
    return reshaped(result, reduced_shape(x.shape, axes, keepdims))


@composite()
def _mean(x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return converted(sum(widened(x), axes, keepdims=keepdims) / _count(x, axes), x.dtype)


def mean(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average along some axes. Integers become the default float."""
    if not check_tensor("mean", x).dtype.is_inexact:
        return _mean_of_integers(x, sorted_axes("mean", x, axis), bool(keepdims))
    return _reduce(_mean, x, axis, keepdims)


def _mean_gradient(g: Tensor, call: Call, axes: tuple[int, ...]) -> Tensor:
    shape = call.inputs[0].shape
    return broadcasted(widened(_aligned(g, call)) / math.prod(shape[i] for i in axes), shape)


gradient(_mean, _mean_gradient)


def _result_dtype(x: Tensor) -> DType:
    return dtypes.real_part(x.dtype) if x.dtype.is_inexact else x.device.settings.float_dtype


@composite()
def _deviations(x: Tensor, *, axes: Shape, dtype: DType) -> Tensor:
    """The deviations from the mean; for complex numbers, their magnitudes.

    The first element is subtracted from all. This removes a large common offset exactly, which the
    rounded mean would not, and makes the deviations of equal elements exactly 0.
    """
    pivot = x.detach()[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    wide = dtypes.accumulator(dtype)
    if x.dtype.is_integer:
        x = difference(x, pivot, wide)
    else:
        x = widened(x) - pivot if x.dtype.is_inexact else converted(x, wide)
    deviations = x - x.mean(axes, keepdims=True)
    return abs(deviations) if x.dtype.kind == "complex" else deviations


def var(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance along some axes. `correction=1` gives the sample variance."""
    axes = sorted_axes("var", x, axis)
    deviations = apply(_deviations, x, axes=axes, dtype=_result_dtype(x))
    freedom = _count(x, axes) - as_real("var", "correction", correction)
    squares = (deviations * deviations).sum(axes, keepdims=keepdims)
    return converted(squares / (freedom if freedom > 0 else math.nan), _result_dtype(x))


def std(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation along some axes. Where it is 0, so is its gradient."""
    axes = sorted_axes("std", x, axis)
    if (freedom := _count(x, axes) - as_real("std", "correction", correction)) <= 0:
        return var(x, axes, correction=correction, keepdims=keepdims)
    spread = root_mean_square(
        apply(_deviations, x, axes=axes, dtype=_result_dtype(x)), axes, freedom
    )
    return converted(reshaped(spread, reduced_shape(x.shape, axes, keepdims)), _result_dtype(x))


def _scan(combine: str, x: Tensor, axis: int | None, initial: int | None = None) -> Tensor:
    name = f"cumulative_{combine}"
    if axis is None and check_tensor(name, x).ndim != 1:
        raise ArgumentError(f"{name}: needs an axis for a tensor of shape {x.shape}")
    axis = wrap_axis(name, axis or 0, check_tensor(name, x).ndim)
    result = apply(ops.scan, x, axis=axis, combine=combine)
    if initial is None:
        return result
    first = filled(with_size(x.shape, axis, 1), initial, x.dtype, x.device)
    return concat([first, result], axis=axis)


@autocasts_to_float32
def cumulative_sum(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis, which only a vector may leave out."""
    count = _count(x, sorted_axes("cumulative_sum", x, axis))
    x = for_sums("cumulative_sum", x, dtype, count)
    return _scan("sum", x, axis, 0 if include_initial else None)


@autocasts_to_float32
def cumulative_prod(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis, which only a vector may leave out."""
    x = _for_reduction("cumulative_prod", x, dtype)
    return _scan("prod", x, axis, 1 if include_initial else None)


def cumulative_max(x: Tensor, /, axis: int | None = None) -> Tensor:
    """The greatest element so far along an axis, which only a vector may leave out."""
    return _scan("max", x, axis)


def cumulative_min(x: Tensor, /, axis: int | None = None) -> Tensor:
    """The least element so far along an axis, which only a vector may leave out."""
    return _scan("min", x, axis)


def _scan_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int, combine: str) -> Tensor:
    def sum_of_later(terms: Tensor) -> Tensor:
        return flip(_scan("sum", flip(terms, axis=axis), axis), axis=axis)

    def weighted(products: Tensor) -> Tensor:
        # Where `g` is 0, mask an overflowed product: 0 * inf would make other gradients NaN.
        return g * where((g != 0) | isfinite(products), products, 0)

    if combine == "sum":
        return sum_of_later(g)
    if combine == "prod":
        is_zero = x == 0
        zeros_so_far = cumulative_sum(is_zero, axis)
        result = sum_of_later(weighted(out)) / where(is_zero, 1, x)
        for count in (1, 2):  # The second zero matters only to second derivatives.
            at_zero = is_zero & (zeros_so_far == count)
            others = _scan("prod", where(at_zero, 1, x), axis)
            result = where(at_zero, sum_of_later(weighted(others)), result)
        return result
    index = positions(x.shape[axis], g.device, x.ndim - axis - 1)
    return scatter_sum(g, _scan("max", where(x == out, index, 0), axis), axis, x.shape[axis])


gradient(ops.scan, _scan_gradient)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, after `x` is extended at its ends."""
    axis = wrap_axis("diff", axis, check_tensor("diff", x).ndim)
    n = as_count("diff", "n", n)
    parts = [part for part in (prepend, x, append) if part is not None]
    result = concat(parts, axis=axis) if len(parts) > 1 else alias(x)
    for _ in range(builtins.min(n, result.shape[axis])):
        later, earlier = result[along(axis, slice(1, None))], result[along(axis, slice(-1))]
        result = later != earlier if result.dtype is dtypes.bool_ else later - earlier
    return result


batching(with_leading_axis, ops.sum_, ops.prod, ops.max_, ops.min_, ops.scan, _mean)
linear(ops.sum_, _mean)
