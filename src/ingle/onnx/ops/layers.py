"""Products, normalisation, dropout and losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core.shapes import wrap_axis
from ingle.functions.precision import widened
from ingle.onnx.context import Context, Value
from ingle.onnx.ops.shapes import flatten, single
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


@op("MatMul")
def matmul(on: Context, x: Tensor, y: Tensor) -> Tensor:
    return ingle.matmul(x, y)


@op("Gemm")
def gemm(
    on: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,  # noqa: N803
    transB: int,  # noqa: N803
) -> Value:
    x, weight = a.mT if transA and a.ndim > 1 else a, b if transB else b.mT
    bias = None if c is None or beta == 0 else c if beta == 1 else c * beta
    if alpha == 1:
        return on.astype(ingle.linear(x, weight, bias), a.dtype)
    product = ingle.linear(x, weight) * alpha
    return on.astype(product if bias is None else product + bias, a.dtype)


@op("Einsum")
def einsum(on: Context, *xs: Tensor, equation: str) -> Value:
    return on.astype(ingle.einsum(equation, *xs), xs[0].dtype)


@op("Det")
def determinant(on: Context, x: Tensor) -> Value:
    return on.astype(ingle.linalg.det(widened(x)), x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX asks that a log-probability near 0 keep its digits, which 1 + a sum would lose."""
    if not x.size:
        return x
    shifted = widened(x) - widened(x.detach()).max(axis, keepdims=True)
    is_peak = (shifted == 0).astype(shifted.dtype)
    others = (ingle.exp(shifted) - is_peak).sum(axis, keepdims=True)
    ties = is_peak.sum(axis, keepdims=True) - 1
    return (shifted - ingle.log1p(others + ties)).astype(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return ingle.one_hot(ingle.argmax(x, axis), x.shape[axis], axis=axis, dtype=x.dtype)


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def translate(on: Context, x: Tensor, *, axis: int, version: int) -> Tensor:
        axis = wrap_axis("softmax", axis, x.ndim)
        if version >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        # Older opsets take all the axes from this one on as one.
        return function(flatten(on, x, axis=axis), 1).reshape(x.shape)

    return translate


softmax = op("Softmax")(_along_axis(ingle.softmax))
op("LogSoftmax")(_along_axis(_log_softmax))
op("Hardmax")(_along_axis(_hardmax))


def _normalized(
    norm: Callable[..., Tensor], x: Tensor, parameters: list[Tensor], axis: int, epsilon: float
) -> Tensor:
    """`norm` over the axes from `axis` on, with parameters that may broadcast."""
    if all(each.shape == x.shape[axis:] for each in parameters):
        return norm(x, *parameters, eps=epsilon)
    rows = x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    scaled = norm(rows, eps=epsilon).reshape(x.shape) * parameters[0]
    return scaled + parameters[1] if parameters[1:] else scaled


@op("LayerNormalization")
def layer_norm(
    on: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> tuple[Tensor, ...]:
    axis = wrap_axis("LayerNormalization", axis, x.ndim)
    y = _normalized(ingle.layer_norm, x, [scale] if bias is None else [scale, bias], axis, epsilon)
    if outputs == 1:
        return (y,)
    wide, axes = widened(x), tuple(range(axis, x.ndim))
    statistics = wide.mean(axes, keepdims=True), (wide.var(axes, keepdims=True) + epsilon) ** -0.5
    return y, *(each.astype(on.dtype(stash_type)) for each in statistics)


@op("RMSNormalization")
@op("SimplifiedLayerNormalization")  # What onnxruntime called it before it was standard.
def rms_norm(
    on: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axis = wrap_axis("RMSNormalization", axis, x.ndim)
    return on.astype(_normalized(ingle.rms_norm, x, [scale], axis, epsilon), scale.dtype)


@op("BatchNormalization", fixed="mean variance")
def batch_norm(
    on: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    if not training_mode and outputs == 1:
        return (ingle.batch_norm(x, mean, variance, scale, bias, eps=epsilon),)
    axes = (0, *range(2, x.ndim))
    seen = widened(x).mean(axes), widened(x).var(axes)
    running = (
        (old * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), seen, strict=True)
    )
    return ingle.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon), *running


@op("InstanceNormalization")
def instance_norm(on: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return ingle.group_norm(x, x.shape[1], scale, bias, epsilon)


@op("GroupNormalization")
def group_norm(
    on: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
) -> Tensor:
    if scale.shape == (num_groups,):  # Opset 18 has one for each group.
        scale, bias = (ingle.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return ingle.group_norm(x, num_groups, scale, bias, epsilon)


@op("LpNormalization")
def lp_normalize(on: Context, x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = ingle.linalg.vector_norm(widened(x), axis=axis, keepdims=True, ord=p)
    return (x / ingle.where(norm == 0, 1, norm)).astype(x.dtype)


@op("LRN")
def local_response_norm(
    on: Context, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    if size % 2:
        return ingle.local_response_norm(x, size, alpha, beta, bias)
    # ONNX's even window reaches further forward, and Ingle's further back.
    mirrored = ingle.local_response_norm(ingle.flip(x, axis=1), size, alpha, beta, bias)
    return ingle.flip(mirrored, axis=1)


@op("Dropout", reads="ratio training")
def dropout(
    on: Context, x: Tensor, ratio: Any = None, training: Any = None, *, outputs: int, seed: int = 0
) -> tuple[Tensor, ...]:
    p = (0.5 if ratio is None else single(ratio)) if single(training) else 0
    if outputs == 1:
        return (ingle.dropout(x, p) if p else x,)
    factors = ingle.dropout(ingle.ones_like(x), p)
    return x * factors, factors != 0


@op("NegativeLogLikelihoodLoss", fixed="weight")
def nll_loss(
    on: Context,
    log_probs: Tensor,
    targets: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Any,
    ignore_index: int = -100,
) -> Tensor:
    loss = ingle.nll_loss(
        log_probs, targets, weight, reduction=reduction, ignore_index=ignore_index, axis=1
    )
    return loss.astype(log_probs.dtype)


@op("SoftmaxCrossEntropyLoss", fixed="weight")
def cross_entropy(
    on: Context,
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Any,
    ignore_index: int = -100,
) -> tuple[Tensor, Tensor]:
    log_probs = _log_softmax(widened(logits), 1)
    loss = nll_loss(on, log_probs, targets, weight, reduction=reduction, ignore_index=ignore_index)
    return loss.astype(logits.dtype), log_probs.astype(logits.dtype)
