"""Special functions. Integers become the default float, and half types compute in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.core import dtypes
from ingle.functions.arguments import as_real
from ingle.functions.elementwise import fits
from ingle.functions.elementwise.arithmetic import Operand, floor, maximum, minimum, round
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import erf, exp, log, log1p, sqrt
from ingle.functions.precision import inexact_dtype, widened
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import common_inexact
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

on_floats = composite(promotion=common_inexact, elementwise=True)

_ERFC_VANISHES = 29
_BESSEL_SERIES_ENDS = 8
_BESSEL_OVERFLOWS = 1000


def real_operand(op: str, x: Tensor) -> Tensor:
    """`x` in the dtype to compute in."""
    check_kind(op, x.dtype, FLOAT)
    return widened(x)


def is_double(x: Tensor) -> bool:
    return x.dtype is dtypes.float64


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The highest order comes first."""
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@on_floats
def _erfc(x: Tensor) -> Tensor:
    wide = real_operand("erfc", x)
    size = minimum(maximum(wide, 0.5), _ERFC_VANISHES)
    scaled = polynomial(5 / (size + 2) - 1, fits.ERFC[is_double(wide)]) / (size + 2)
    # `exp` would magnify the rounding of `size * size`, so a short part is squared exactly.
    short = floor(size * 64) * (1 / 64)
    tail = scaled * exp((short - size) * (short + size)) * exp(-short * short)
    return converted(where(wide < 0.5, 1 - erf(wide), tail), x.dtype)


def erfc(x: Tensor, /) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""
    return apply(_erfc, x)


gradient(_erfc, lambda g, x: g * exp(-x * x) * (-2 / math.sqrt(math.pi)))


@on_floats
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    product = real_operand("xlogy", x) * log(widened(y))
    return converted(where((x == 0) & (y == y), 0, product), x.dtype)


def xlogy(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * log(x2)`, but 0 where `x1` is 0, unless `x2` is NaN."""
    return apply(_xlogy, x1, x2)


def _xlogy_factor_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * log(where((x == 0) & (y <= 0), 1, converted(y, g.dtype)))


gradient(_xlogy, _xlogy_factor_gradient, lambda g, x, y: g * (x / where((x == 0) & (y == 0), 1, y)))


@on_floats
def _logit(x: Tensor) -> Tensor:
    p = real_operand("logit", x)
    # Near a half the odds are near 1, so take their exact distance from it.
    result = where(p < 0.25, log(p / (1 - p)), log1p((p * 2 - 1) / (1 - p)))
    return converted(result, x.dtype)


def logit(x: Tensor, /, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`; NaN outside 0 to 1. `eps` first holds `x` that far from both."""
    if eps is None:
        return apply(_logit, x)
    eps, dtype = as_real("logit", "eps", eps, 0, 0.5), inexact_dtype("logit", x)
    p = real_operand("logit", converted(x, dtype))
    is_low, is_high = p < eps, 1 - p < eps  # `1 - eps` may round to 1.
    limit = math.log1p(-eps) - math.log(eps) if eps else math.inf
    inside = apply(_logit, where(is_low | is_high, 0.5, p))
    return converted(where(is_low, -limit, where(is_high, limit, inside)), dtype)


gradient(_logit, lambda g, x: g / (x * (1 - x)))


def _central_sinc(x: Tensor) -> Tensor:
    """`sinc` from -0.5 to 0.5, by its Taylor series."""
    orders = reversed(range(11 if is_double(x) else 7))
    return polynomial(x * x, [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in orders])


def central_sin_pi(x: Tensor) -> Tensor:
    """`sin(pi * x)` from -0.5 to 0.5."""
    return _central_sinc(x) * x * math.pi


@on_floats
def _sinc(x: Tensor) -> Tensor:
    wide = real_operand("sinc", x)
    whole = round(wide)
    offset = wide - whole  # Exact, unlike `pi * x`.
    is_odd = floor(whole * 0.5) * 2 != whole
    ratio = where(is_odd, whole - wide, offset) / where(whole == 0, 1, wide)
    return converted(_central_sinc(offset) * where(whole == 0, 1, ratio), x.dtype)


def sinc(x: Tensor, /) -> Tensor:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0 and exactly 0 at other whole numbers."""
    return apply(_sinc, x)


def _bessel(x: Tensor, order: int) -> Tensor:
    """The modified Bessel function of the first kind, of order 0 or 1."""
    wide = real_operand(f"i{order}", x)
    size = minimum(abs(wide), _BESSEL_OVERFLOWS)
    terms = reversed(range(22 if is_double(wide) else 15))
    series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in terms]
    near = polynomial(size * size * 0.25, series)
    fit = (fits.I1 if order else fits.I0)[is_double(wide)]
    half = exp(size * 0.5)  # `exp(size)` overflows before the result does.
    far = polynomial(16 / size - 1, fit) / sqrt(size) * half * half
    if order:
        near, far = near * (wide * 0.5), where(wide < 0, -far, far)
    return converted(where(size <= _BESSEL_SERIES_ENDS, near, far), x.dtype)


@on_floats
def _i0(x: Tensor) -> Tensor:
    return _bessel(x, 0)


@on_floats
def _i1(x: Tensor) -> Tensor:
    return _bessel(x, 1)


def i0(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return apply(_i0, x)


def i1(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 1: the derivative of `i0`."""
    return apply(_i1, x)


def _i1_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    is_tiny = abs(x) < 2.0**-30
    ratio = where(is_tiny, 0.5 + x * x * (1 / 16), out / where(is_tiny, 1, x))
    return g * where(abs(out) == math.inf, math.inf, i0(x) - ratio)


gradient(_i0, lambda g, x: g * i1(x))
gradient(_i1, _i1_gradient)
