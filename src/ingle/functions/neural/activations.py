"""Activation functions.

Half types compute in float32 and round once. At a kink, each has the slope that PyTorch gives it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from ingle.autodiff.derived import derived_gradient
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.modes import ACTIVE
from ingle.core.shapes import Axes, reduced_shape, wrap_axis
from ingle.functions.arguments import as_choice, as_operand, as_real, sorted_axes
from ingle.functions.autocasting import autocasts_to_float32, autocasts_to_half, to_float32
from ingle.functions.elementwise.arithmetic import maximum, minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import erf, exp, expm1, log, log1p, tanh
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import split
from ingle.ir import ops
from ingle.ir.checks import REAL, check_kind
from ingle.ir.op import Op, common_inexact
from ingle.tensor.batching import batching, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_pointwise = composite(promotion=common_inexact, elementwise=True)

SATURATED = 1024
"""Past this magnitude a gate is exactly 0 or 1. Clamping `x` to it avoids 0 * inf."""


def _clamped(x: Tensor) -> Tensor:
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
    wide = _clamped(x)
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
    wide = _clamped(x)
    gate = _gelu_gate(wide, approximate)
    if approximate == "tanh":
        slope = (1 - gate * gate) * (wide * wide * (3 * _GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE)
    else:
        slope = exp(wide * wide * -0.5) * _GELU_SCALE
    return converted(g * ((gate + 1 + wide * slope) * 0.5), x.dtype)


gradient(_gelu, lambda g, x, approximate: apply(_gelu_backward, g, x, approximate=approximate))


def _minus_max(x: Tensor, axis: int) -> Tensor:
    """`x` less its greatest element, so that no exponential overflows."""
    wide = widened(x)
    return wide - wide.max(axis, keepdims=True) if x.shape[axis] else wide


@composite(promotion=common_inexact)
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = exp(_minus_max(x, axis))
    return converted(weights * (1 / weights.sum(axis, keepdims=True)), x.dtype)


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(_softmax, x, axis=wrap_axis("softmax", axis, check_tensor("softmax", x).ndim))


@composite()
def _softmax_backward(g: Tensor, out: Tensor, *, axis: int) -> Tensor:
    wide = widened(g)
    return converted(out * (wide - (wide * out).sum(axis, keepdims=True)), out.dtype)


gradient(_softmax, lambda g, out, axis: apply(_softmax_backward, g, out, axis=axis))


@composite(promotion=common_inexact)
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = _minus_max(x, axis)
    return converted(shifted - log(exp(shifted).sum(axis, keepdims=True)), x.dtype)


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without losing the small probabilities."""
    if ACTIVE:
        (x,) = to_float32(x)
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
    """The result, then the maximum and `sum(exp(x - maximum))`, which carry no gradient."""
    peak = widened(x).max(axes, keepdims=True) if x.size else widened(x).sum(axes, keepdims=True)
    total = _exp_below(x, peak).sum(axes, keepdims=True)
    return converted(log(total) + peak, x.dtype), peak, total


@autocasts_to_float32
def logsumexp(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, without overflow."""
    axes = sorted_axes("logsumexp", x, axis)
    result = apply_many(_logsumexp, x, axes=axes)[0]
    return reshaped(result, reduced_shape(x.shape, axes, keepdims))


def _logsumexp_gradient(
    g_first: Tensor, x: Tensor, out: Sequence[Tensor], axes: tuple[int, ...]
) -> Tensor:
    # Not `exp(x - out)`: in `out`, a large maximum has absorbed the log of the sum.
    weights = _exp_below(x, out[1].detach())
    total = weights.sum(axes, keepdims=True) if x.requires_grad else out[2]
    return weights * (g_first / total)


gradient(_logsumexp, _logsumexp_gradient)
batching(with_leading_axis, _softmax, _softmax_backward, _log_softmax, _logsumexp)


_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _as_float(op: str, x: Tensor) -> Tensor:
    check_kind(op, check_tensor(op, x).dtype, REAL)
    return x if x.dtype.is_inexact else converted(x, x.device.settings.float_dtype)


def _rounded_once(op: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Half types compute in float32, and integers become the default float."""
    x = _as_float(op, x)
    return converted(function(widened(x)), x.dtype)


def _activation(formula: Callable[..., Tensor]) -> Op:
    """A formula of a float tensor and its parameters, as one op that rounds once."""

    @functools.wraps(formula)
    def rounded(x: Tensor, *parameters: Tensor) -> Tensor:
        return _rounded_once(formula.__name__, x, lambda x: formula(x, *parameters))

    return derived_gradient(composite(elementwise=True)(rounded))


@_activation
def _leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


def leaky_relu(x: Tensor, /, negative_slope: float = 0.01) -> Tensor:
    """`x`, with its negative values scaled."""
    slope = as_operand("leaky_relu", "negative_slope", negative_slope)
    return apply(_leaky_relu, _as_float("leaky_relu", x), slope)


@_activation
def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    return x * where(x > 0, 1, slopes)


@autocasts_to_half
def prelu(x: Tensor, /, weight: Tensor) -> Tensor:
    """`leaky_relu` with learned slopes: one, or one for each channel along axis 1."""
    channels = check_tensor("prelu", x).shape[1:2]
    if check_tensor("prelu", weight).shape not in ((), (1,), channels):
        raise ShapeError(f"prelu: shape {x.shape} needs one slope per channel, not {weight.shape}")
    slopes = reshaped(weight, () if weight.size == 1 else channels + (1,) * (x.ndim - 2))
    return apply(_prelu, _as_float("prelu", x), slopes)


@_activation
def _hardtanh(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return where(x <= low, low, where(x >= high, high, x))


def hardtanh(x: Tensor, /, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`clip`, with a gradient of 0 at the bounds."""
    low, high = as_real("hardtanh", "min_val", min_val), as_real("hardtanh", "max_val", max_val)
    if low > high:
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    return apply(_hardtanh, _as_float("hardtanh", x), low, high)


def relu6(x: Tensor, /) -> Tensor:
    """`x` held between 0 and 6."""
    return hardtanh(check_tensor("relu6", x), 0, 6)


@_activation
def _hardsigmoid(x: Tensor) -> Tensor:
    return relu6(x + 3) / 6


def hardsigmoid(x: Tensor, /) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return apply(_hardsigmoid, _as_float("hardsigmoid", x))


@_activation
def _hardswish(x: Tensor) -> Tensor:
    return where(x >= 3, x, x.clip(-3, 3) * hardsigmoid(x))


def hardswish(x: Tensor, /) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return apply(_hardswish, _as_float("hardswish", x))


def _exponential_below_zero(
    x: Tensor, alpha: Tensor | float, width: Tensor | None = None
) -> Tensor:
    # The branch not taken must stay finite, or its gradient of 0 would turn into NaN.
    negative = where(x > 0, 0, x)
    return where(x > 0, x, expm1(negative if width is None else negative / width) * alpha)


@_activation
def _elu(x: Tensor, alpha: Tensor) -> Tensor:
    return _exponential_below_zero(x, alpha)


def elu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    alpha = as_operand("elu", "alpha", alpha)
    return apply(_elu, _as_float("elu", x), alpha)


@_activation
def _celu(x: Tensor, alpha: Tensor) -> Tensor:
    return _exponential_below_zero(x, alpha, alpha)


def celu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """`alpha * elu(x / alpha)`, whose slope is continuous."""
    if (alpha := as_real("celu", "alpha", alpha)) == 0:
        raise ArgumentError("celu: alpha can't be 0")
    return apply(_celu, _as_float("celu", x), alpha)


@_activation
def _selu(x: Tensor) -> Tensor:
    return _exponential_below_zero(x, _SELU_ALPHA) * _SELU_SCALE


def selu(x: Tensor, /) -> Tensor:
    """`elu`, scaled to keep a mean of 0 and a variance of 1."""
    return apply(_selu, _as_float("selu", x))


@composite(promotion=common_inexact, elementwise=True)
def _logsigmoid(x: Tensor) -> Tensor:
    return _rounded_once("logsigmoid", x, lambda x: where(x < 0, x, 0) - log1p(exp(-abs(x))))


def logsigmoid(x: Tensor, /) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return apply(_logsigmoid, x)


gradient(_logsigmoid, lambda g, x: g * sigmoid(-widened(x)))


@_activation
def _softplus(x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    return where(x * beta > threshold, x, -logsigmoid(-(x * beta)) / beta)


@autocasts_to_float32
def softplus(x: Tensor, /, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` passes `threshold`."""
    beta = as_operand("softplus", "beta", beta)
    threshold = as_operand("softplus", "threshold", threshold)
    return apply(_softplus, _as_float("softplus", x), beta, threshold)


@_activation
def _mish(x: Tensor) -> Tensor:
    clamped = x.clip(-SATURATED, SATURATED)
    return where(x > SATURATED, x, clamped * tanh(-logsigmoid(-clamped)))


def mish(x: Tensor, /) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return apply(_mish, _as_float("mish", x))


@_activation
def _softsign(x: Tensor) -> Tensor:
    clamped = x.clip(-(2.0**60), 2.0**60)  # Avoids inf / inf; the result is already ±1.
    return clamped / (abs(clamped) + 1)


def softsign(x: Tensor, /) -> Tensor:
    """`x / (1 + abs(x))`."""
    return apply(_softsign, _as_float("softsign", x))


def tanhshrink(x: Tensor, /) -> Tensor:
    """`x - tanh(x)`."""
    return _rounded_once("tanhshrink", x, lambda x: x - tanh(x))


@_activation
def _hardshrink(x: Tensor, lambd: Tensor) -> Tensor:
    return where(abs(x) <= lambd, 0, x)


def hardshrink(x: Tensor, /, lambd: float = 0.5) -> Tensor:
    """`x`, with zeros for magnitudes up to `lambd`."""
    lambd = as_operand("hardshrink", "lambd", lambd)
    return apply(_hardshrink, _as_float("hardshrink", x), lambd)


@_activation
def _softshrink(x: Tensor, lambd: Tensor) -> Tensor:
    return x - x.clip(-lambd, lambd)


def softshrink(x: Tensor, /, lambd: float = 0.5) -> Tensor:
    """`x` moved by `lambd` towards 0, and no further."""
    lambd = as_operand("softshrink", "lambd", lambd, 0)
    return apply(_softshrink, _as_float("softshrink", x), lambd)


def threshold(x: Tensor, /, threshold: float, value: float) -> Tensor:
    """`x` where it is above `threshold`, and `value` elsewhere."""
    threshold = as_operand("threshold", "threshold", threshold)
    return _rounded_once("threshold", x, lambda x: where(x <= threshold, value, x))


@autocasts_to_float32
def softmin(x: Tensor, /, axis: int = -1) -> Tensor:
    """`softmax(-x)`."""
    return _rounded_once("softmin", x, lambda x: softmax(-x, axis))


def glu(x: Tensor, /, axis: int = -1) -> Tensor:
    """The first half of an axis, times the sigmoid of the second."""
    axis = wrap_axis("glu", axis, check_tensor("glu", x).ndim)
    if x.shape[axis] % 2:
        raise ShapeError(f"glu: axis {axis} of shape {x.shape} has no two equal halves")

    def gated(x: Tensor) -> Tensor:
        values, gates = split(x, 2, axis=axis)
        return values * sigmoid(gates)

    return _rounded_once("glu", x, gated)
