"""The variance and the standard deviation."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Axes, Shape, reduced_shape
from ingle.functions.elementwise.integers import difference
from ingle.functions.options import as_real
from ingle.functions.reduce.magnitudes import root_mean_square
from ingle.functions.reduce.statistics import sorted_axes, widened
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


def _result_dtype(x: Tensor) -> DType:
    return dtypes.real_part(x.dtype) if x.dtype.is_inexact else x.device.settings.float_dtype


def _deviations(x: Tensor, axes: Shape) -> Tensor:
    """From the mean; of complex numbers, their magnitudes.

    One element is taken off first. That is exact beside a large offset, where the mean is rounded,
    and it leaves equal elements no deviation at all.
    """
    pivot = x.detach()[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    wide = dtypes.accumulator(_result_dtype(x))
    if x.dtype.is_integer:
        x = difference(x, pivot, wide)
    else:
        x = widened(x) - pivot if x.dtype.is_inexact else converted(x, wide)
    deviations = x - x.mean(axes, keepdims=True)
    return abs(deviations) if x.dtype.kind == "complex" else deviations


def _freedom(op: str, x: Tensor, axes: Shape, correction: float) -> float:
    return math.prod(x.shape[axis] for axis in axes) - as_real(op, "correction", correction)


def var(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance along some axes. `correction=1` gives the sample variance."""
    axes = sorted_axes("var", x, axis)
    deviations, freedom = _deviations(x, axes), _freedom("var", x, axes, correction)
    squares = (deviations * deviations).sum(axes, keepdims=keepdims)
    return converted(squares / (freedom if freedom > 0 else math.nan), _result_dtype(x))


def std(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation along some axes. Where it is 0, so is its gradient."""
    axes = sorted_axes("std", x, axis)
    if (freedom := _freedom("std", x, axes, correction)) <= 0:
        return var(x, axes, correction=correction, keepdims=keepdims)
    spread = root_mean_square(_deviations(x, axes), axes, freedom)
    return converted(reshaped(spread, reduced_shape(x.shape, axes, keepdims)), _result_dtype(x))
