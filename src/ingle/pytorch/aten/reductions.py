"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.pytorch.aten.elementwise import truth
from ingle.pytorch.aten.shape import key_at
from ingle.pytorch.aten.table import Results, Sizes, aten, cast, define, long, takes_scalars
from ingle.tensor.tensor import Tensor

Dims: TypeAlias = Sizes | int | None


def _axes(x: Tensor, dims: Dims) -> Any:
    """To PyTorch, an empty list means every axis."""
    return None if not x.ndim or dims == () else dims


def _accumulated(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers and bools add up in 64 bits."""
    return cast(x, dtype) if dtype or x.dtype.is_inexact else long(x)


def _total(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Dims, keep: bool, dtype: DType | None) -> Tensor:
        x = _accumulated(x, dtype)
        return cast(function(_ordered(x), _axes(x, dims), keepdims=keep), x.dtype)

    return reduce


def _ordered(x: Tensor) -> Tensor:
    """PyTorch orders and adds bools as 0 and 1."""
    return cast(x, dtypes.int32) if x.dtype is dtypes.bool_ else x


_sum, _mean, _product = _total(ingle.sum), _total(ingle.mean), _total(ingle.prod)
define("sum.dim_IntList", _sum)
define("mean.dim", _mean)
define("prod.dim_int", _product)
define("sum", lambda x, dtype: _sum(x, None, False, dtype))
define("mean", lambda x, dtype: _mean(x, None, False, dtype))
define("prod", lambda x, dtype: _product(x, None, False, dtype))


def _extreme(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
        return cast(function(_ordered(x), _axes(x, dims), keepdims=keep), x.dtype)

    return reduce


def _logical(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
        result = function(truth(x), dims if x.ndim else None, keepdims=keep)
        return cast(result, x.dtype) if x.dtype is dtypes.uint8 else result

    return reduce


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim, keep: long(function(_ordered(x), _axes(x, dim), keepdims=keep))


def _at(x: Tensor, index: Tensor, axis: int, keep: bool) -> Results:
    """The values at an index for each row, so that their gradients go to those places alone."""
    values = ingle.take_along_axis(x, index, axis=axis)
    if not keep:
        values, index = ingle.squeeze(values, axis), ingle.squeeze(index, axis)
    return values, long(index)


def _with_position(function: Callable[..., Tensor]) -> Callable[..., Results]:
    @takes_scalars
    def reduce(x: Tensor, axis: int, keep: bool) -> Results:
        return _at(x, function(_ordered(x), axis, keepdims=True), axis, keep)

    return reduce


define("amax max", _extreme(ingle.max))
define("amin min", _extreme(ingle.min))
define("any any.dim any.dims", _logical(ingle.any))
define("all all.dim all.dims", _logical(ingle.all))
define("argmax", _position(ingle.argmax))
define("argmin", _position(ingle.argmin))
define("max.dim", _with_position(ingle.argmax))
define("min.dim", _with_position(ingle.argmin))


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Dims, correction: float | None, keep: bool) -> Tensor:
        correction = 1 if correction is None else float(correction)
        return function(x, _axes(x, dims), correction=correction, keepdims=keep)

    return reduce


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Results]:
    return lambda x, dims, fix, keep: (spread(x, dims, fix, keep), _mean(x, dims, keep, None))


_variance, _deviation = _spread(ingle.var), _spread(ingle.std)
define("var.correction var.dim", _variance)
define("std.correction std.dim", _deviation)
define("var_mean.correction", _with_mean(_variance))
define("std_mean.correction", _with_mean(_deviation))
define("logsumexp", lambda x, dims, keep: ingle.logsumexp(x, _axes(x, dims), keepdims=keep), (0,))


@aten("linalg_vector_norm")
def _norm(x: Tensor, order: float, dims: Dims, keep: bool, dtype: DType | None) -> Tensor:
    return ingle.linalg.vector_norm(cast(x, dtype), axis=_axes(x, dims), keepdims=keep, ord=order)


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @takes_scalars
    def scan(x: Tensor, axis: int, dtype: DType | None) -> Tensor:
        x = _accumulated(x, dtype)
        return cast(function(_ordered(x), axis), x.dtype)

    return scan


def _running_extreme(function: Callable[..., Tensor]) -> Callable[..., Results]:
    @takes_scalars
    def scan(x: Tensor, axis: int) -> Results:
        plain = _ordered(x.inner())
        is_record = (plain == function(plain, axis)) | (plain != plain)
        places = positions(x.shape[axis], plain.device, x.ndim - axis % x.ndim - 1)
        return _at(x, ingle.cumulative_max(ingle.where(is_record, places, 0), axis), axis, True)

    return scan


define("cumsum", _running(ingle.cumulative_sum))
define("cumprod", _running(ingle.cumulative_prod))
define("cummax", _running_extreme(ingle.cumulative_max))
define("cummin", _running_extreme(ingle.cumulative_min))
define("logcumsumexp", takes_scalars(lambda x, axis: ingle.logcumsumexp(x, axis=axis)))


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return takes_scalars(lambda x, axis, widens: function(widened(x) if widens else x, axis))


define("_softmax", _softmax(ingle.softmax))
define("_log_softmax", _softmax(ingle.log_softmax))


@aten("_safe_softmax")
@takes_scalars
def _safe_softmax(x: Tensor, axis: int, dtype: DType | None) -> Tensor:
    """A row that is all masked gives zeros, and so does its gradient."""
    is_masked = ingle.all(x == -math.inf, axis, keepdims=True)
    return ingle.where(is_masked, 0, ingle.softmax(ingle.where(is_masked, 0, cast(x, dtype)), axis))


@aten("sort")
@takes_scalars
def _sort(x: Tensor, axis: int, descending: bool) -> Results:
    return _at(x, ingle.argsort(_ordered(x), axis, descending=descending), axis, True)


define("sort.stable", lambda x, _stable, axis, descending: _sort(x, axis, descending))


@aten("topk")
@takes_scalars
def _topk(x: Tensor, count: int, axis: int, largest: bool, _sorted: bool) -> Results:
    values, indices = ingle.topk(x, count, axis=axis, largest=largest)
    return values, long(indices)


@aten("kthvalue")
@takes_scalars
def _kthvalue(x: Tensor, k: int, axis: int, keep: bool) -> Results:
    values, indices = ingle.kthvalue(x, k, axis=axis, keepdims=keep)
    return values, long(indices)


@aten("mode")
@takes_scalars
def _mode(x: Tensor, axis: int, keep: bool) -> Results:
    values, indices = ingle.mode(_ordered(x), axis, keepdims=keep)
    return cast(values, x.dtype), long(indices)


@aten("median.dim")
@takes_scalars
def _median(x: Tensor, axis: int, keep: bool) -> Results:
    """The lower of the two middle elements, or a NaN if there is one. Those sort last."""
    order, middle = ingle.argsort(x, axis), (x.shape[axis] - 1) // 2
    index = order[key_at(x, axis, slice(middle, middle + 1))]
    is_nan = x != x
    first_nan = ingle.argmax(_ordered(is_nan), axis, keepdims=True)
    return _at(x, ingle.where(is_nan.any(axis, keepdims=True), first_nan, index), axis, keep)


@aten("nanmedian.dim")
@takes_scalars
def _median_of_numbers(x: Tensor, axis: int, keep: bool) -> Results:
    middle = ingle.maximum((x == x).sum(axis, keepdims=True) - 1, 0) // 2
    return _at(x, ingle.take_along_axis(ingle.argsort(x, axis), middle, axis=axis), axis, keep)


def _of_all(median: Callable[..., Results], x: Tensor) -> Tensor:
    """Equal elements share the gradient."""
    middle: Tensor = median(x.inner().reshape(-1), 0, False)[0]
    if not x.requires_grad:
        return middle
    is_middle = (x == middle) | ((x != x) & (middle != middle))
    return middle + ingle.where(is_middle, x - x.detach(), 0).sum() / is_middle.sum()


define("median", lambda x: _of_all(_median, x))
define("nanmedian", lambda x: _of_all(_median_of_numbers, x))
