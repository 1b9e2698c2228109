"""The ops that onnxruntime's optimizers and quantizers most often leave in a published model."""

from __future__ import annotations

from typing import Any

import numpy as np

import ingle
from ingle.core.errors import UnsupportedError
from ingle.functions.precision import widened
from ingle.onnx.context import Context, Value
from ingle.onnx.ops import quantized
from ingle.onnx.ops.recurrent import lstm
from ingle.onnx.table import TABLE, op
from ingle.tensor.tensor import Tensor

for _name in "QuantizeLinear", "DequantizeLinear":
    TABLE[f"com.microsoft::{_name}"] = TABLE[_name]


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@op("com.microsoft::Gelu")
@op("com.microsoft::BiasGelu")
def gelu(on: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ingle.gelu(_biased(x, bias))


@op("com.microsoft::FastGelu")
def fast_gelu(on: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ingle.gelu(_biased(x, bias), approximate="tanh")


@op("com.microsoft::QuickGelu")
def quick_gelu(on: Context, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * ingle.sigmoid(x * alpha)


@op("com.microsoft::FusedMatMul")
def fused_matmul(
    on: Context,
    x: Tensor,
    y: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Tensor:
    def arranged(matrices: Tensor, rows_first: int, transposed: int) -> Tensor:
        matrices = ingle.moveaxis(matrices, 0, -2) if rows_first else matrices
        return matrices.mT if transposed and matrices.ndim > 1 else matrices

    return arranged(x, transBatchA, transA) @ arranged(y, transBatchB, transB) * alpha


@op("com.microsoft::SkipLayerNormalization")
def skip_layer_norm(
    on: Context,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """The second and third outputs are statistics, which only training asks for."""
    total = _biased(x + skip, bias)
    return ingle.layer_norm(total, scale, shift, eps=epsilon), None, None, total


@op("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    on: Context,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = _biased(x + skip, bias)
    return ingle.rms_norm(total, scale, eps=epsilon), None, None, total


def _unpacked(on: Context, packed: Tensor, bits: int, rows: int) -> Tensor:
    """Each row's codes, from bytes that hold their first code in the lowest bits."""
    shifts: Tensor = on.tensor(np.arange(0, 8, bits, dtype=np.uint8))
    codes: Tensor = (packed.reshape((rows, -1, 1)) >> shifts) & (2**bits - 1)
    return codes.reshape((rows, -1))


@op("com.microsoft::MatMulNBits", fixed="scales zeros")
def matmul_n_bits(
    on: Context,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    if groups is not None or bits not in (2, 4, 8):
        raise UnsupportedError("MatMulNBits: takes 2, 4 or 8 bits, and no reordered groups")
    scales = widened(scales).reshape((N, -1, 1))
    middle: Value = 2 ** (bits - 1)
    if zeros is not None:
        zeros = zeros.reshape((N, -1)) if zeros.dtype.is_inexact else _unpacked(on, zeros, bits, N)
        middle = zeros[:, : scales.shape[1], None].astype(scales.dtype)
    codes = _unpacked(on, packed, bits, N).reshape((N, -1, block_size)).astype(scales.dtype)
    weight = ((codes - middle) * scales).reshape((N, -1))[:, :K]
    return ingle.linear(x, weight.astype(x.dtype), bias)


@op("com.microsoft::DynamicQuantizeMatMul", fixed="scale")
def dynamic_matmul(
    on: Context,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, x_scale, x_zero = quantized.quantize_dynamically(on, x)
    return scaled_matmul(on, codes, weight, x_scale, scale, x_zero, zero, bias)


@op("com.microsoft::MatMulIntegerToFloat", fixed="x_scale y_scale")
def scaled_matmul(
    on: Context,
    x: Tensor,
    y: Tensor,
    x_scale: Tensor,
    y_scale: Tensor,
    x_zero: Tensor | None = None,
    y_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = quantized.integer_matmul(on, x, y, x_zero, y_zero).astype(ingle.float32)
    return _biased((product * (x_scale * y_scale)).astype(y_scale.dtype), bias)


@op("com.microsoft::DynamicQuantizeLSTM", fixed="weight_scale recurrence_scale")
def dynamic_lstm(
    on: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    """The weights are dequantized. onnxruntime also rounds the activations, to gain speed."""

    def floats(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        shape = len(codes), -1, 1
        return (codes.mT.astype(x.dtype) - zero.reshape(shape).astype(x.dtype)) * scale.reshape(
            shape
        )

    weight = floats(weight, weight_scale, weight_zero)
    recurrence = floats(recurrence, recurrence_scale, recurrence_zero)
    return lstm(on, x, weight, recurrence, bias, lengths, hidden, memory, peepholes, **attrs)
