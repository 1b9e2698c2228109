"""Roots, exponentials, logarithms and trigonometry. Integers become the default float."""

from __future__ import annotations

import math

from ingle.core.modes import ACTIVE
from ingle.functions.autocasting import to_float32
from ingle.functions.elementwise.arithmetic import Operand, maximum
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.op import common_inexact
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def sqrt(x: Tensor, /) -> Tensor:
    """The square root."""
    return apply(ops.sqrt, x)


gradient(ops.sqrt, lambda g, out: g / (out * 2))


@composite(promotion=common_inexact, elementwise=True)
def _rsqrt(x: Tensor) -> Tensor:
    return converted(1 / sqrt(widened(x)), x.dtype)


def rsqrt(x: Tensor, /) -> Tensor:
    """`1 / sqrt(x)`."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(_rsqrt, x)


gradient(_rsqrt, lambda g, out: g * (out * -0.5) * out * out)


def exp(x: Tensor, /) -> Tensor:
    """e to the power `x`."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.exp, x)


gradient(ops.exp, lambda g, out: g * out)


def exp2(x: Tensor, /) -> Tensor:
    """2 to the power `x`."""
    if check_tensor("exp2", x).dtype.kind == "complex":
        return apply(ops.pow_, 2, x)
    return apply(ops.exp2, x)


gradient(ops.exp2, lambda g, out: g * out * math.log(2))


def expm1(x: Tensor, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.expm1, x)


gradient(ops.expm1, lambda g, x: g * exp(x))


def log(x: Tensor, /) -> Tensor:
    """The natural logarithm."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.log, x)


gradient(ops.log, lambda g, x: g / x)


def log1p(x: Tensor, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.log1p, x)


gradient(ops.log1p, lambda g, x: g / (x + 1))


def log2(x: Tensor, /) -> Tensor:
    """The logarithm to base 2."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.log2, x)


gradient(ops.log2, lambda g, x: g / (x * math.log(2)))


def log10(x: Tensor, /) -> Tensor:
    """The logarithm to base 10."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.log10, x)


gradient(ops.log10, lambda g, x: g / (x * math.log(10)))


def sin(x: Tensor, /) -> Tensor:
    """The sine."""
    return apply(ops.sin, x)


gradient(ops.sin, lambda g, x: g * cos(x))


def cos(x: Tensor, /) -> Tensor:
    """The cosine."""
    return apply(ops.cos, x)


gradient(ops.cos, lambda g, x: -g * sin(x))


def tan(x: Tensor, /) -> Tensor:
    """The tangent."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.tan, x)


gradient(ops.tan, lambda g, out: g * (out * out + 1))


def asin(x: Tensor, /) -> Tensor:
    """The inverse sine."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.asin, x)


gradient(ops.asin, lambda g, x: g / (sqrt(1 - x) * sqrt(1 + x)))


def acos(x: Tensor, /) -> Tensor:
    """The inverse cosine."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.acos, x)


gradient(ops.acos, lambda g, x: -g / (sqrt(1 - x) * sqrt(1 + x)))


def atan(x: Tensor, /) -> Tensor:
    """The inverse tangent."""
    return apply(ops.atan, x)


gradient(ops.atan, lambda g, x: g / (x * x + 1))


def sinh(x: Tensor, /) -> Tensor:
    """The hyperbolic sine."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.sinh, x)


gradient(ops.sinh, lambda g, x: g * cosh(x))


def cosh(x: Tensor, /) -> Tensor:
    """The hyperbolic cosine."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.cosh, x)


gradient(ops.cosh, lambda g, x: g * sinh(x))


def tanh(x: Tensor, /) -> Tensor:
    """The hyperbolic tangent."""
    return apply(ops.tanh, x)


gradient(ops.tanh, lambda g, out: g * (1 - out * out))


def asinh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply(ops.asinh, x)


def _asinh_gradient(g: Tensor, x: Tensor) -> Tensor:
    size = abs(x.detach())
    unit = apply(ops.where, (size > 1) & (size < math.inf), size, 1)  # So that no square overflows.
    return g / unit / sqrt((x / unit) ** 2 + (1 / unit) ** 2)


gradient(ops.asinh, _asinh_gradient)


def acosh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply(ops.acosh, x)


gradient(ops.acosh, lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1)))


def atanh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply(ops.atanh, x)


gradient(ops.atanh, lambda g, x: g / ((1 - x) * (1 + x)))


def erf(x: Tensor, /) -> Tensor:
    """The error function."""
    return apply(ops.erf, x)


gradient(ops.erf, lambda g, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)))


def erfinv(x: Tensor, /) -> Tensor:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.erfinv, x)


gradient(ops.erfinv, lambda g, out: g * exp(out * out) * (math.sqrt(math.pi) / 2))


def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """The angle of the point `(x2, x1)`, from -pi to pi."""
    return apply(ops.atan2, x1, x2)


def _over_squared_radius(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`g * x / (x**2 + y**2)` with no square out of range; 0 at the origin and at infinity."""
    x, y = converted(x, g.dtype), converted(y, g.dtype)
    unit = maximum(abs(x), abs(y)).detach()
    is_flat = (unit == 0) | (unit == math.inf)
    unit = apply(ops.where, is_flat, 1, unit)
    a, b = apply(ops.where, is_flat, 0, x) / unit, apply(ops.where, is_flat, 1, y) / unit
    return g * (a / (a * a + b * b)) / unit


gradient(
    ops.atan2,
    lambda g, x, y: _over_squared_radius(g, y, x),
    lambda g, x, y: _over_squared_radius(-g, x, y),
)
