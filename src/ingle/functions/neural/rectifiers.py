"""The activations beyond the commonest. At a kink, each has the slope that PyTorch gives it."""

from __future__ import annotations

from collections.abc import Callable

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import wrap_axis
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import exp, expm1, log1p, tanh
from ingle.functions.neural.activations import SATURATED, sigmoid, softmax
from ingle.functions.options import as_operand, as_real
from ingle.functions.reduce.statistics import widened
from ingle.functions.shape.manipulation import split
from ingle.ir.checks import REAL, check_kind
from ingle.ir.op import common_inexact
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _rounded_once(op: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Half types compute in float32, and integers become the default float."""
    check_kind(op, check_tensor(op, x).dtype, REAL)
    dtype = x.dtype if x.dtype.is_inexact else x.device.settings.float_dtype
    return converted(function(widened(converted(x, dtype))), dtype)


def leaky_relu(x: Tensor, /, negative_slope: float = 0.01) -> Tensor:
    """`x`, with its negative values scaled."""
    slope = as_operand("leaky_relu", "negative_slope", negative_slope)
    return _rounded_once("leaky_relu", x, lambda x: where(x > 0, x, x * slope))


def prelu(x: Tensor, /, weight: Tensor) -> Tensor:
    """`leaky_relu` with learned slopes: one, or one for each channel along axis 1."""
    channels = check_tensor("prelu", x).shape[1:2]
    if check_tensor("prelu", weight).shape not in ((), (1,), channels):
        raise ShapeError(f"prelu: shape {x.shape} needs one slope per channel, not {weight.shape}")
    slopes = reshaped(weight, () if weight.size == 1 else channels + (1,) * (x.ndim - 2))
    return _rounded_once("prelu", x, lambda x: x * where(x > 0, 1, slopes))


def hardtanh(x: Tensor, /, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`clip`, with a gradient of 0 at the bounds."""
    if as_real("hardtanh", "min_val", min_val) > as_real("hardtanh", "max_val", max_val):
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    return _rounded_once(
        "hardtanh", x, lambda x: where(x <= min_val, min_val, where(x >= max_val, max_val, x))
    )


def relu6(x: Tensor, /) -> Tensor:
    """`x` held between 0 and 6."""
    return hardtanh(check_tensor("relu6", x), 0, 6)


def hardsigmoid(x: Tensor, /) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return _rounded_once("hardsigmoid", x, lambda x: relu6(x + 3) / 6)


def hardswish(x: Tensor, /) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return _rounded_once("hardswish", x, lambda x: where(x >= 3, x, x.clip(-3, 3) * hardsigmoid(x)))


def _exponential(x: Tensor, alpha: float, width: float = 1) -> Tensor:
    # The branch not taken must stay finite, or its gradient of 0 would turn into NaN.
    negative = where(x > 0, 0, x)
    return where(x > 0, x, expm1(negative if width == 1 else negative / width) * alpha)


def elu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    alpha = as_operand("elu", "alpha", alpha)
    return _rounded_once("elu", x, lambda x: _exponential(x, alpha))


def celu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """`alpha * elu(x / alpha)`, whose slope is continuous."""
    if as_real("celu", "alpha", alpha) == 0:
        raise ArgumentError("celu: alpha can't be 0")
    return _rounded_once("celu", x, lambda x: _exponential(x, alpha, alpha))


def selu(x: Tensor, /) -> Tensor:
    """`elu`, scaled to keep a mean of 0 and a variance of 1."""
    return _rounded_once("selu", x, lambda x: _exponential(x, _SELU_ALPHA) * _SELU_SCALE)


@composite(promotion=common_inexact, elementwise=True)
def _logsigmoid(x: Tensor) -> Tensor:
    return _rounded_once("logsigmoid", x, lambda x: where(x < 0, x, 0) - log1p(exp(-abs(x))))


def logsigmoid(x: Tensor, /) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return apply(_logsigmoid, x)


gradient(_logsigmoid, lambda g, x: g * sigmoid(-widened(x)))


def softplus(x: Tensor, /, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` passes `threshold`."""
    beta = as_operand("softplus", "beta", beta)
    threshold = as_operand("softplus", "threshold", threshold)
    return _rounded_once(
        "softplus", x, lambda x: where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)
    )


def mish(x: Tensor, /) -> Tensor:
    """`x * tanh(softplus(x))`."""

    def gated(x: Tensor) -> Tensor:
        held = x.clip(-SATURATED, SATURATED)
        return where(x > SATURATED, x, held * tanh(-logsigmoid(-held)))

    return _rounded_once("mish", x, gated)


def softsign(x: Tensor, /) -> Tensor:
    """`x / (1 + abs(x))`."""

    def squashed(x: Tensor) -> Tensor:
        held = x.clip(-(2.0**60), 2.0**60)  # It is 1 long before infinity over infinity is NaN.
        return held / (abs(held) + 1)

    return _rounded_once("softsign", x, squashed)


def tanhshrink(x: Tensor, /) -> Tensor:
    """`x - tanh(x)`."""
    return _rounded_once("tanhshrink", x, lambda x: x - tanh(x))


def hardshrink(x: Tensor, /, lambd: float = 0.5) -> Tensor:
    """`x`, with zeros for magnitudes up to `lambd`."""
    lambd = as_operand("hardshrink", "lambd", lambd)
    return _rounded_once("hardshrink", x, lambda x: where(abs(x) <= lambd, 0, x))


def softshrink(x: Tensor, /, lambd: float = 0.5) -> Tensor:
    """`x` moved by `lambd` towards 0, and no further."""
    lambd = as_operand("softshrink", "lambd", lambd, 0)
    return _rounded_once("softshrink", x, lambda x: x - x.clip(-lambd, lambd))


def threshold(x: Tensor, /, threshold: float, value: float) -> Tensor:
    """`x` where it is above `threshold`, and `value` elsewhere."""
    threshold = as_operand("threshold", "threshold", threshold)
    return _rounded_once("threshold", x, lambda x: where(x <= threshold, value, x))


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
