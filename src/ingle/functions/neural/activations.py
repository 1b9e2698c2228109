"""Activation functions. Half types compute in float32 and round once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from ingle.core.shapes import Axes, reduced_shape, wrap_axis
from ingle.functions.elementwise.arithmetic import maximum, minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import erf, exp, log, tanh
from ingle.functions.options import as_choice
from ingle.functions.reduce.statistics import sorted_axes, widened
from ingle.ir import ops
from ingle.ir.op import common_inexact
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_pointwise = composite(promotion=common_inexact, elementwise=True)

SATURATED = 1024
"""Past this, a gate is exactly 0 or 1. Holding `x` there keeps 0 from multiplying an infinity."""


def _held(x: Tensor) -> Tensor:
    return minimum(maximum(widened(x), -SATURATED), SATURATED)


@composite(elementwise=True)
def _relu(x: Tensor) -> Tensor:
    return apply(ops.maximum, x, 0)


def relu(x: Tensor, /) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    return apply(_relu, x)


@composite(elementwise=True)
def _relu_backward(g: Tensor, out: Tensor) -> Tensor:
    return where(out > 0, g, 0)


gradient(_relu, lambda g, out: apply(_relu_backward, g, out))


@_pointwise
def _sigmoid(x: Tensor) -> Tensor:
    return converted(1 / (1 + exp(-widened(x))), x.dtype)


def sigmoid(x: Tensor, /) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply(_sigmoid, x)


gradient(_sigmoid, lambda g, out: g * (out * (1 - out)))


@_pointwise
def _silu(x: Tensor) -> Tensor:
    wide = maximum(widened(x), -SATURATED)
    return converted(wide / (1 + exp(-wide)), x.dtype)


def silu(x: Tensor, /) -> Tensor:
    """`x * sigmoid(x)`."""
    return apply(_silu, x)


@_pointwise
def _silu_backward(g: Tensor, x: Tensor) -> Tensor:
    wide = _held(x)
    gate = sigmoid(wide)
    return converted(g * (gate * (1 + wide * (1 - gate))), x.dtype)


gradient(_silu, lambda g, x: apply(_silu_backward, g, x))

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    """From -1 to 1: the normal distribution's CDF, doubled and less 1."""
    if approximate == "tanh":
        return tanh(x * (x * x * (_GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE))
    return erf(x * math.sqrt(0.5))


@_pointwise
def _gelu(x: Tensor, *, approximate: str) -> Tensor:
    wide = maximum(widened(x), -SATURATED)
    return converted(wide * 0.5 * (_gelu_gate(wide, approximate) + 1), x.dtype)


def gelu(x: Tensor, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the normal distribution's CDF at `x`, or GPT-2's approximation of that."""
    name = as_choice("gelu", "approximate", approximate, "none", "tanh")
    return apply(_gelu, x, approximate=name)


@_pointwise
def _gelu_backward(g: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    wide = _held(x)
    gate = _gelu_gate(wide, approximate)
    if approximate == "tanh":
        slope = (1 - gate * gate) * (wide * wide * (3 * _GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE)
    else:
        slope = exp(wide * wide * -0.5) * _GELU_SCALE
    return converted(g * ((gate + 1 + wide * slope) * 0.5), x.dtype)


gradient(_gelu, lambda g, x, approximate: apply(_gelu_backward, g, x, approximate=approximate))


def _below_peak(x: Tensor, axis: int) -> Tensor:
    """`x` less its greatest element, so that no exponential overflows."""
    wide = widened(x)
    return wide - wide.max(axis, keepdims=True) if x.shape[axis] else wide


@composite(promotion=common_inexact)
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = exp(_below_peak(x, axis))
    return converted(weights * (1 / weights.sum(axis, keepdims=True)), x.dtype)


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    return apply(_softmax, x, axis=wrap_axis("softmax", axis, check_tensor("softmax", x).ndim))


@composite()
def _softmax_backward(g: Tensor, out: Tensor, *, axis: int) -> Tensor:
    wide = widened(g)
    return converted(out * (wide - (wide * out).sum(axis, keepdims=True)), out.dtype)


gradient(_softmax, lambda g, out, axis: apply(_softmax_backward, g, out, axis=axis))


@composite(promotion=common_inexact)
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = _below_peak(x, axis)
    return converted(shifted - log(exp(shifted).sum(axis, keepdims=True)), x.dtype)


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without losing the small probabilities."""
    axis = wrap_axis("log_softmax", axis, check_tensor("log_softmax", x).ndim)
    return apply(_log_softmax, x, axis=axis)


gradient(
    _log_softmax,
    lambda g, out, axis: g - exp(widened(out)) * widened(g).sum(axis, keepdims=True),
)


def _exp_below(x: Tensor, peak: Tensor) -> Tensor:
    """`exp(x - peak)`. Elements that equal an infinite peak count as 1 each."""
    is_infinite = abs(peak) == math.inf
    return exp(where(is_infinite & (x == peak), 0, widened(x) - peak))


@composite(promotion=common_inexact)
def _logsumexp(x: Tensor, *, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The result, then the peak and the total of `exp(x - peak)`, which carry no gradient."""
    peak = widened(x).max(axes, keepdims=True) if x.size else widened(x).sum(axes, keepdims=True)
    total = _exp_below(x, peak).sum(axes, keepdims=True)
    return converted(log(total) + peak, x.dtype), peak, total


def logsumexp(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, without overflow."""
    axes = sorted_axes("logsumexp", x, axis)
    result = apply_many(_logsumexp, x, axes=axes)[0]
    return reshaped(result, reduced_shape(x.shape, axes, keepdims))


def _logsumexp_gradient(
    g_first: Tensor, x: Tensor, out: Sequence[Tensor], axes: tuple[int, ...]
) -> Tensor:
    # Not `exp(x - out)`: beside a large peak, the result has rounded the total away.
    weights = _exp_below(x, out[1].detach())
    total = weights.sum(axes, keepdims=True) if x.requires_grad else out[2]
    return weights * (g_first / total)


gradient(_logsumexp, _logsumexp_gradient)
