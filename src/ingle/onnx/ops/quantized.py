"""Quantization with scales and zero points, and exact products of the quantized integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core.shapes import with_size, wrap_axis
from ingle.formats.onnx.tensors import numpy_dtype
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import along
from ingle.functions.shape.windows import patches
from ingle.onnx.context import Context, Value, carrier, limits_of
from ingle.onnx.ops.casts import converted
from ingle.onnx.ops.windows import Ints, place
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor

Narrow = dict[int, np.dtype[Any]]

_EXACT_TERMS = 256
"""float32 adds this many products of numbers within ±255 exactly, since they stay below 2**24."""


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, of the tensor, of each slice or of each block, shaped to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = wrap_axis("a quantized op", axis, x.ndim)
    if block_size:
        return ingle.repeat(parameter, block_size, axis=axis)[along(axis, slice(x.shape[axis]))]
    return parameter.reshape(with_size((1,) * x.ndim, axis, x.shape[axis]))


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    x = x.astype(ingle.float32)
    return x if zero is None else x - zero.astype(ingle.float32)


def _codes(
    on: Context, scaled: Tensor, zero: Tensor | None, dtype: np.dtype[Any], saturate: int = 1
) -> Value:
    """Values in units of the scale, rounded to a quantized type."""
    is_integer = carrier(dtype).is_integer
    codes = ingle.round(widened(scaled)) if is_integer else widened(scaled)
    codes = codes if zero is None else codes + zero.astype(codes.dtype)
    if not is_integer:
        return converted(on, codes, dtype, saturate)
    limits = limits_of(dtype)
    return codes.clip(int(limits.min), int(limits.max)).astype(carrier(dtype))


@op("QuantizeLinear", fixed="scale zero")
def quantize(
    on: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    narrow: Narrow,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = np.dtype(np.uint8) if zero is None else narrow.get(2, zero.dtype.numpy)
    working = scale.dtype if scale.dtype.is_inexact else ingle.float32
    working = on.dtype(precision) if precision else working
    scaled = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    zero = None if zero is None else _spread(zero, x, axis, block_size)
    return _codes(on, scaled, zero, numpy_dtype(output_dtype) if output_dtype else dtype, saturate)


@op("DequantizeLinear", fixed="x scale zero")
def dequantize(
    on: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zero = None if zero is None else _spread(zero, x, axis, block_size)
    values = _centred(x, zero) * _spread(scale, x, axis, block_size)
    return values.astype(on.dtype(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def quantize_dynamically(on: Context, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    wide = widened(x)
    low, high = wide.min().clip(max=0), wide.max().clip(min=0)
    scale = ingle.where(high == low, 1, (high - low) / 255)
    zero = ingle.round(-low / scale).clip(0, 255).astype(ingle.uint8)
    return _codes(on, wide / scale, zero, np.dtype(np.uint8)), scale.astype(x.dtype), zero


def _integer_product(x: Tensor, y: Tensor) -> Tensor:
    """The int32 product of floats that hold small integers. Float kernels are far faster."""
    parts = (
        slice(start, start + _EXACT_TERMS) for start in range(0, x.shape[-1] or 1, _EXACT_TERMS)
    )
    first, *rest = (
        (x[..., part] @ y[along(max(y.ndim - 2, 0), part)]).astype(ingle.int32) for part in parts
    )
    return sum(rest, first)


def _per_row(parameter: Tensor) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


@op("MatMulInteger")
def integer_matmul(
    on: Context, x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None
) -> Tensor:
    x_zero = None if x_zero is None else _per_row(x_zero)
    return _integer_product(_centred(x, x_zero), _centred(y, y_zero))


@op("QLinearMatMul", fixed="x x_scale x_zero y y_scale y_zero scale zero")
def quantized_matmul(
    on: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    narrow: Narrow,
) -> Value:
    left, right = _centred(x, _per_row(x_zero)), _centred(y, y_zero)
    is_integer = x.dtype.is_integer and y.dtype.is_integer
    product = _integer_product(left, right).astype(ingle.float32) if is_integer else left @ right
    factor = widened(_per_row(x_scale)) * widened(y_scale) / widened(_per_row(scale))
    return _codes(on, product * factor, _per_row(zero), narrow.get(7, zero.dtype.numpy))


@op("ConvInteger")
def integer_convolution(
    on: Context,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """As a matrix product, since a vendor's convolution may use an algorithm that isn't exact."""
    placed = place(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    counts, terms = placed.counts(), math.prod(weight.shape[1:])
    columns = patches(_centred(x, x_zero), placed.window, counts)
    rows = _centred(weight, None if weight_zero is None else _spread(weight_zero, weight, 0))
    product = _integer_product(
        rows.reshape((group, -1, terms)), columns.reshape((len(x), group, terms, math.prod(counts)))
    )
    return product.reshape((len(x), len(weight), *counts))


@op("QLinearConv", fixed="x_scale weight_scale scale")
def quantized_convolution(
    on: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Value:
    sums = integer_convolution(on, x, weight, x_zero, weight_zero, **attrs)
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    factor = x_scale * _spread(weight_scale, sums, 1) / scale
    return _codes(on, sums.astype(ingle.float32) * factor, zero, zero.dtype.numpy)
