"""Reductions and running totals. Their results keep the operand's dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.core.shapes import Shape, wrap_axis
from ingle.functions.precision import widened, working_float
from ingle.functions.shape.manipulation import along
from ingle.onnx.context import Context, Value, dtype_of
from ingle.onnx.ops.shapes import listed, single
from ingle.onnx.table import Placement, op
from ingle.tensor.tensor import Tensor

Reducer = Callable[[Context, Value, Shape, bool], Value]


def _reduction(name: str, placement: Placement = "device") -> Callable[[Reducer], Reducer]:
    def enter(reducer: Reducer) -> Reducer:
        @op(name, placement, reads="axes")
        def reduce(
            on: Context,
            x: Value,
            axes: list[int] | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int = 0,
        ) -> Value:
            chosen = [] if axes is None else listed(axes)
            every = () if noop_with_empty_axes else range(x.ndim)
            wrapped = {wrap_axis(name, axis, x.ndim) for axis in chosen or every}
            return on.astype(reducer(on, x, tuple(sorted(wrapped)), bool(keepdims)), dtype_of(x))

        return reducer

    return enter


def _inexact(x: Tensor) -> Tensor:
    return widened(x) if x.dtype.is_inexact else x.astype(working_float(ingle.float64, x.device))


@_reduction("ReduceSum", "either")
def _sum(on: Context, x: Value, axes: Shape, keepdims: bool) -> Value:
    x = on.astype(x, dtypes.accumulator(dtype_of(x)))
    return on.xp.sum(x, axis=axes, dtype=x.dtype, keepdims=keepdims)


@_reduction("ReduceProd", "either")
def _product(on: Context, x: Value, axes: Shape, keepdims: bool) -> Value:
    return on.xp.prod(x, axis=axes, dtype=x.dtype, keepdims=keepdims)


def _extreme(name: str, end: int) -> Reducer:
    def reduce(on: Context, x: Value, axes: Shape, keepdims: bool) -> Value:
        if x.size:
            return getattr(on.xp, name)(x, axis=axes, keepdims=keepdims)
        dtype = dtype_of(x)
        identity = ((-math.inf, math.inf) if dtype.is_inexact else dtypes.integer_range(dtype))[end]
        shape = on.xp.any(x, axis=axes, keepdims=keepdims).shape
        return on.xp.full(shape, identity, dtype=x.dtype, device=on.device)

    return reduce


_reduction("ReduceMax", "either")(_extreme("max", 0))
_reduction("ReduceMin", "either")(_extreme("min", 1))


@_reduction("ReduceMean")
def _mean(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return ingle.mean(x if x.dtype.is_inexact else _inexact(x), axes, keepdims=keepdims)


@_reduction("ReduceL1")
def _sum_of_magnitudes(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Value:
    return _sum(on, abs(x), axes, keepdims)


@_reduction("ReduceSumSquare")
def _sum_of_squares(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Value:
    return _sum(on, ingle.square(widened(x)), axes, keepdims)


@_reduction("ReduceL2")
def _norm(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return ingle.linalg.vector_norm(_inexact(x), axis=axes, keepdims=keepdims)


@_reduction("ReduceLogSum")
def _log_sum(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return ingle.log(_sum(on, _inexact(x), axes, keepdims))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(on: Context, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return ingle.logsumexp(_inexact(x), axes, keepdims=keepdims)


def _position_of(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(
        on: Context, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Tensor:
        searched = ingle.flip(x, axis=axis) if select_last_index else x
        found = find(searched, axis, keepdims=bool(keepdims)).astype(ingle.int64)
        return x.shape[axis] - 1 - found if select_last_index else found

    return translate


op("ArgMax")(_position_of(ingle.argmax))
op("ArgMin")(_position_of(ingle.argmin))


def _running(name: str) -> Callable[..., Value]:
    def translate(on: Context, x: Value, axis: Any, *, exclusive: int, reverse: int) -> Value:
        axis = wrap_axis(name, single(axis), x.ndim)
        x = on.xp.flip(x, axis=axis) if reverse else x
        totals = getattr(on.xp, name)(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        totals = totals[along(axis, slice(-1))] if exclusive else totals
        return on.xp.flip(totals, axis=axis) if reverse else totals

    return translate


op("CumSum", "either", reads="axis")(_running("cumulative_sum"))
op("CumProd", "either", reads="axis")(_running("cumulative_prod"))
