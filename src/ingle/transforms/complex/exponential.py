"""Exponentials, logarithms and hyperbolic functions, with the standard's special cases."""

from __future__ import annotations

import math

from ingle.functions.dtype_info import finfo
from ingle.functions.elementwise import transcendental as real
from ingle.functions.elementwise.arithmetic import minimum
from ingle.functions.elementwise.floating import copysign
from ingle.functions.elementwise.logic import isfinite, isinf, isnan, where
from ingle.tensor.tensor import Tensor
from ingle.transforms.complex.arithmetic import Parts, choose, multiply


def exp(z: Parts) -> Parts:
    a, b = z
    half = real.exp(a * 0.5)  # exp(a) may overflow where exp(a) * sin(b) doesn't.
    no_angle = isinf(a) & ~isfinite(b)
    imag = where(b == 0, b, where(no_angle & (a < 0), 0, half * real.sin(b) * half))
    return Parts(half * where(no_angle, 1, real.cos(b)) * half, imag)


def expm1(z: Parts) -> Parts:
    (a, b), whole = z, exp(z)
    near_zero = real.expm1(a + 0.0) * real.cos(b) - 2 * real.sin(b * 0.5) ** 2
    return Parts(where(abs(a) < 1, near_zero, whole.real - 1), whole.imag)


def log(z: Parts) -> Parts:
    greater = z.greater_part()
    ratio = where((greater == 0) | isinf(greater), 0, minimum(abs(z.real), abs(z.imag)) / greater)
    return Parts(real.log(greater) + 0.5 * real.log1p(ratio * ratio), real.atan2(z.imag, z.real))


def log_to_base(base: float, z: Parts) -> Parts:
    return log(z).map(lambda part: part / math.log(base))


def log1p(z: Parts) -> Parts:
    a, b = z
    whole, near_zero = log(Parts(a + 1, b)), 0.5 * real.log1p(a * (a + 2) + b * b)
    return Parts(where(z.greater_part() < 0.5, near_zero, whole.real), whole.imag)


def power(base: Parts, exponent: Parts) -> Parts:
    result = exp(multiply(exponent, log(base)))
    is_one = exponent.greater_part() == 0
    is_zero = (base.greater_part() == 0) & (exponent.real > 0)
    return Parts(
        where(is_one, 1, where(is_zero, 0, result.real)), where(is_one | is_zero, 0, result.imag)
    )


def _times_wave(growth: Tensor, wave: Tensor) -> Tensor:
    """A hyperbolic factor times a circular one. A zero factor wins over inf and NaN."""
    product = where((growth == 0) & isnan(wave), growth, growth * wave)
    return where(wave == 0, wave * copysign(1, growth), product)


def _hyperbolic(z: Parts, real_growth: Tensor, imag_growth: Tensor) -> Parts:
    a, b = z
    cosine = where(isinf(a) & ~isfinite(b), 1, real.cos(b))
    return Parts(_times_wave(real_growth, cosine), _times_wave(imag_growth, real.sin(b)))


def sinh(z: Parts) -> Parts:
    return _hyperbolic(z, real.sinh(z.real), real.cosh(z.real))


def cosh(z: Parts) -> Parts:
    return _hyperbolic(z, real.cosh(z.real), real.sinh(z.real))


def tanh(z: Parts) -> Parts:
    """Kahan's formula, until the real part has saturated."""
    a, b = z
    tangent, growth = real.tan(b), real.sinh(a)
    secant_squared = tangent * tangent + 1
    scale = secant_squared * growth * growth + 1
    near = Parts(secant_squared * real.cosh(a) * growth / scale, tangent / scale)
    tail = where(isinf(a), copysign(0, b), 4 * real.sin(b) * real.cos(b) * real.exp(-2 * abs(a)))
    is_far = abs(a) > 1 - math.log(finfo(a).eps) / 2
    result = choose(is_far & (isinf(a) | isfinite(b)), Parts(copysign(1, a), tail), near)
    return Parts(where(a == 0, a, result.real), where(b == 0, b, result.imag))
