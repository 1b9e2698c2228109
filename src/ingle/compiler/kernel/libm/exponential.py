"""Exponentials, logarithms, powers, and the hyperbolic and error functions."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.floats import (
    bits_of,
    by_precision,
    format_of,
    high_half,
    is_finite,
    is_infinite,
    nearest_whole,
    opaque,
    or_nan,
    polynomial,
    power_of_two,
    scaled,
    size_up_to,
)
from ingle.core.dtypes import int32

LOG_2 = Fraction(decimal.Context(60).ln(2))
_SATURATED = 20
"""From here on, exp(-x) is lost beside exp(x)."""


def _split(constant: Fraction, x: Register) -> tuple[float, float]:
    """A part so short that its multiples by an exponent are exact, and the rest."""
    unit = 2 ** (format_of(x).fraction_bits // 2)
    high = Fraction(int(constant * unit), unit)
    return float(high), float(constant - high)


def _exponent_limit(x: Register) -> float:
    """Beyond this, exp is 0 or infinite."""
    return by_precision(x, 110, 760)


def _reduced(x: Register, tail: Register | None = None) -> tuple[Register, Register]:
    """`n` and `m` such that exp(x + tail) = 2**n * (1 + m)."""
    high, low = _split(LOG_2, x)
    n, whole = nearest_whole(x + tail if tail else x, float(1 / LOG_2))
    head = opaque(n.fma(-high, x))
    rest = head + opaque(n.fma(-low, tail)) if tail else n.fma(-low, head)
    series = [1 / math.factorial(k) for k in range(2, by_precision(x, 8, 14))]
    return whole, (rest * rest).fma(polynomial(rest, series), rest)


def _exp(x: Register) -> Register:
    n, m = _reduced(size_up_to(x, _exponent_limit(x)).math("copysign", x))
    return or_nan(scaled(opaque(m + 1), n), x)


def _small_expm1(x: Register) -> Register:
    n, m = _reduced(x)
    scale = power_of_two(n, x)
    return scale.fma(m, opaque(scale - 1))


def _expm1(x: Register) -> Register:
    limit = 2 * _SATURATED
    small = _small_expm1(size_up_to(x, limit).math("copysign", x))
    return x.eq(0).select(x, (x < limit).select(small, x.math("exp")))


def _tanh(x: Register) -> Register:
    grown = _small_expm1(size_up_to(x, _SATURATED) * 2)
    # Each form is accurate where it is used, even with a rough division.
    ratio = 1 / (grown + 2)
    is_large = bits_of(grown) > bits_of(x.like(2))
    return or_nan(is_large.select(ratio.fma(-2, 1), grown * ratio).math("copysign", x), x)


def _half_exp(size: Register) -> Register:
    """exp(size) / 2, which may be finite where exp(size) isn't."""
    root = (size * 0.5).math("exp")
    return opaque(root * 0.5) * root


def _sinh(x: Register) -> Register:
    size = x.math("fabs")
    grown = _small_expm1(size.at_most(_SATURATED))
    small = (grown + grown / (grown + 1)) * 0.5
    return (size < _SATURATED).select(small, _half_exp(size)).math("copysign", x)


def _cosh(x: Register) -> Register:
    size = x.math("fabs")
    grown = size.math("exp")
    return (size < _SATURATED).select((grown + 1 / grown) * 0.5, _half_exp(size))


def normalised(x: Register) -> tuple[Register, Register]:
    """A whole `n`, and `m` between sqrt(1/2) and sqrt(2), such that x = 2**n * m."""
    fraction_bits, bias, _ = format_of(x)
    is_tiny = x < 2.0 ** (1 - bias)
    bits = bits_of(is_tiny.select(x * 2.0**fraction_bits, x))
    n = (bits - int((bias - 2 + math.sqrt(2)) * 2**fraction_bits)) >> fraction_bits
    m = (bits - (n << fraction_bits)).bitcast(x.dtype)
    return is_tiny.select(n - fraction_bits, n).to(int32).to(x.dtype), m


def _atanh_excess(s: Register) -> Register:
    """2 * (atanh(s) / s - 1). With s = (m - 1) / (m + 1), log(m) is 2 * atanh(s)."""
    square = s * s
    return square * polynomial(square, [2 / (2 * k + 3) for k in range(by_precision(s, 5, 11))])


def _logarithm(of_two: Fraction) -> Callable[[Register], Register]:
    """The logarithm that has this value at 2."""

    def logarithm(x: Register) -> Register:
        n, m = normalised(x)
        f = opaque(m - 1)
        s = f / (f + 2)
        natural = opaque(f - s * opaque(f - _atanh_excess(s)))
        high, low = _split(of_two, x)
        total = n.fma(high, opaque(n.fma(low, natural * float(of_two / LOG_2))))
        special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
        return ((x > 0) & is_finite(x)).select(total, special)

    return logarithm


def _log1p(x: Register) -> Register:
    rounded = opaque(x + 1)
    rough, lost = rounded.math("log"), opaque(x - opaque(rounded - 1))
    return rounded.eq(1).select(x, is_finite(rough).select(rough + lost / rounded, rough))


def _inverse_hyperbolic(size: Register, excess: Register) -> Register:
    """log(1 + excess), which is log(2 * size) where computing `excess` could overflow."""
    is_huge = size > 2.0**28
    logarithm = is_huge.select(size - 1, excess).math("log1p")
    return is_huge.select(logarithm + float(LOG_2), logarithm)


def _asinh(x: Register) -> Register:
    size, square = x.math("fabs"), x * x
    excess = size + square / ((square + 1).math("sqrt") + 1)
    return _inverse_hyperbolic(size, excess).math("copysign", x)


def _acosh(x: Register) -> Register:
    above = opaque(x - 1)
    excess = above + (above * opaque(x + 1)).math("sqrt")
    return (x >= 1).select(_inverse_hyperbolic(x, excess), math.nan)


def _atanh(x: Register) -> Register:
    size = x.math("fabs")
    inside = (size * 2).math("div", opaque(1 - size)).math("log1p") * 0.5
    return (size <= 1).select(inside.math("copysign", x), math.nan)


def _long_logarithm(x: Register) -> tuple[Register, Register]:
    """log(x) as a short part and a rest, which together have more digits than the dtype."""
    n, m = normalised(x)
    f, divisor = opaque(m - 1), opaque(m + 1)
    s = f / divisor
    s_high, divisor_high = high_half(s), high_half(divisor)
    divisor_low = opaque(m - opaque(divisor_high - 1))
    s_low = opaque(opaque(f - s_high * divisor_high) - s_high * divisor_low) / divisor
    s = opaque(s_high + s_low)
    two_high, two_low = _split(LOG_2, x)
    whole, tail = opaque(n * two_high), opaque(n.fma(two_low, s.fma(_atanh_excess(s), s_low * 2)))
    high = high_half(whole + s_high * 2 + tail)
    return high, opaque(opaque(opaque(whole - high) + s_high * 2) + tail)


def _positive_power(x: Register, y: Register) -> Register:
    high, low = _long_logarithm(x)
    y_high = high_half(y)
    n, m = _reduced(opaque(y_high * high), opaque(opaque(y - y_high).fma(high, y * low)))
    is_inside = (y * high).math("fabs") < _exponent_limit(x)
    extreme = ((x > 1) ^ (y < 0)).select(math.inf, x.like(0))
    return (is_inside & (x > 0) & (x < math.inf)).select(scaled(opaque(m + 1), n), extreme)


def signed_power(x: Register, y: Register, of_positive: Callable[..., Register]) -> Register:
    """C's `pow`, from one for bases that aren't negative."""
    size = x.math("fabs")
    result = size.eq(1).select(1, of_positive(size, y))
    half = y * 0.5
    is_whole = y.math("floor").eq(y)
    is_odd = is_whole & half.math("floor").ne(half) & (y.math("fabs") >= 1)
    result = is_odd.select(result.math("copysign", x), result)
    result = or_nan(((x < 0) & ~is_infinite(x) & ~is_whole).select(math.nan, result), x, y)
    result = y.eq(2).select(x * x, y.eq(1).select(x, result))
    return (y.eq(0) | x.eq(1)).select(1, result)


_ERF_ENDS = 6
"""From here on, erf is 1."""


@functools.cache
def _erfc_fit(degree: int) -> list[float]:
    """erfc(x) * exp(x**2) from 1 to `_ERF_ENDS`, in powers of u = 9.6 / (x + 2) - 2.2."""

    def scaled_erfc(u: float) -> float:
        x = 9.6 / (u + 2.2) - 2
        return math.erfc(x) * math.exp(x * x)

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(scaled_erfc), degree)))


def _erf(x: Register) -> Register:
    size = size_up_to(x, _ERF_ENDS)
    square = size * size
    terms = range(by_precision(x, 11, 19))
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
    fit = polynomial(9.6 / (size + 2) - 2.2, _erfc_fit(by_precision(x, 7, 18)))
    far = (-square).math("exp").fma(-fit, 1)
    return or_nan((size > 1).select(far, size * polynomial(square, series)).math("copysign", x), x)


FUNCTIONS: dict[str, Callable[..., Register]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "sinh": _sinh,
    "cosh": _cosh,
    "log": _logarithm(LOG_2),
    "log2": _logarithm(Fraction(1)),
    "log10": _logarithm(Fraction(decimal.Context(60).log10(2))),
    "log1p": _log1p,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "pow": lambda x, y: signed_power(x, y, _positive_power),
    "erf": _erf,
}
