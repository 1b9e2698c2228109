"""float64's math on a CPU, in whole vectors, where C's library takes a lane at a time.

The leading terms are carried as double-doubles, which needs a fused `fma`. That keeps the common
functions within an ulp, so a result that float64 can hold, such as `log10(1000)`, is exact.
"""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from numpy.polynomial import Chebyshev, Polynomial

from ingle.compiler.kernel import libm
from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.exponential import LOG_2, normalised, signed_power
from ingle.compiler.kernel.libm.floats import (
    bits_of,
    nearest_whole,
    polynomial,
    power_of_two,
    scaled,
)
from ingle.compiler.kernel.libm.trigonometric import turns_per_radian

_HALF_PI = Fraction(1 << 256, 4 * turns_per_radian(256))
_NEAR = 2.0**30
"""Up to this angle, three parts of pi / 2 are enough."""
_VANISHES, _OVERFLOWS = -746, 710
_WIDEST = 2.0**500
"""Within this factor of 1, sums and reciprocals can't overflow."""


class _Pair(NamedTuple):
    """A double-double: the sum of two numbers, of which `low` is much the smaller."""

    high: Register
    low: Register

    @property
    def rounded(self) -> Register:
        return self.high + self.low

    def plus(self, small: Register) -> _Pair:
        return _Pair(self.high, self.low + small)

    def where(self, condition: Register, otherwise: _Pair) -> _Pair:
        return _Pair(*map(condition.select, self, otherwise))


def _parts(constant: Fraction, count: int = 2) -> list[float]:
    high = float(constant)
    return [high, *_parts(constant - Fraction(high), count - 1)] if count else []


def _constant(value: Fraction, like: Register) -> _Pair:
    return _Pair(*map(like.like, _parts(value)))


def _ordered_sum(large: Register, small: Register) -> _Pair:
    """Exact, if `large` is 0 or has the greater exponent."""
    high = large + small
    return _Pair(high, (large - high) + small)


def _sum(a: Register, b: Register) -> _Pair:
    high = a + b
    rough_b = high - a
    return _Pair(high, (a - (high - rough_b)) + (b - rough_b))


def _product(a: Register, b: Register) -> _Pair:
    high = a * b
    return _Pair(high, a.fma(b, -high))


def _times(a: _Pair, b: _Pair) -> _Pair:
    high, low = _product(a.high, b.high)
    return _Pair(high, a.low.fma(b.high, a.high.fma(b.low, low)))


def _over(a: _Pair, b: _Pair) -> _Pair:
    reciprocal = 1 / b.high
    high = a.high * reciprocal
    return _Pair(high, (-high).fma(b.low, (-high).fma(b.high, a.high) + a.low) * reciprocal)


def _reduced(x: Register, tail: Register) -> tuple[Register, _Pair]:
    """`n` and `m` such that exp(x + tail) = 2**n * (1 + m)."""
    high, low = _parts(LOG_2)
    whole, n = nearest_whole(x, float(1 / LOG_2))
    rest, excess = whole.fma(-high, x), whole.fma(-low, tail)
    curve = rest * rest * polynomial(rest, [1 / math.factorial(k) for k in range(2, 14)])
    return n, _Pair(rest, excess.fma(rest + curve, excess) + curve)


def _exponential(x: Register, tail: Register) -> Register:
    vanishes = x < _VANISHES  # Kept out of the arithmetic, since underflow may be slow.
    is_inside = ~vanishes & (x < _OVERFLOWS)
    n, m = _reduced(is_inside.select(x, 0), is_inside.select(tail, 0))
    inside = scaled(_ordered_sum(x.like(1), m.high).plus(m.low).rounded, n)
    return is_inside.select(inside, vanishes.select(0, x * math.inf))


def _growth(x: Register) -> _Pair:
    """expm1, of an `x` that is far from overflow."""
    n, m = _reduced(x, x.like(0))
    scale = power_of_two(n, x)
    whole = _sum(scale, x.like(-1))
    high, low = _ordered_sum(whole.high, scale * m.high)
    return _ordered_sum(high, scale.fma(m.low, low + whole.low))


def _expm1(x: Register) -> Register:
    near = x.eq(0).select(x, _growth(x.at_least(-40).at_most(700)).high)
    return x.builder.unless(x > 700, near, lambda: x.library_math("expm1"))


def _tanh(x: Register) -> Register:
    grown = _growth(x.math("fabs").at_most(20) * 2)
    return _over(grown, _sum(grown.high, x.like(2)).plus(grown.low)).rounded.math("copysign", x)


def _logarithm(x: Register, is_long: bool = False) -> _Pair:
    """Of a positive, finite `x`. If it `is_long`, it has the 64 bits that a power needs."""
    n, m = normalised(x)
    s = _over(_Pair(m - 1, x.like(0)), _ordered_sum(x.like(1), m))  # log(m) is 2 * atanh(s).
    square = _times(s, s)
    series = [2 / (2 * k + 3) for k in range(11)]
    if is_long:
        first = _constant(Fraction(2, 3), x)
        factor = _ordered_sum(first.high, square.high * polynomial(square.high, series[1:]))
        rest = _times(_times(square, s), factor.plus(first.low))
        own = _ordered_sum(s.high * 2, rest.high).plus(s.low.fma(2, rest.low))
    else:
        rest_alone = square.high * s.high * polynomial(square.high, series[:-1])
        own = _Pair(s.high * 2, s.low.fma(2, rest_alone))
    whole = _times(_Pair(n, x.like(0)), _constant(LOG_2, x))
    return _ordered_sum(whole.high, own.high).plus(whole.low + own.low)


def _if_positive(x: Register, logarithm: Register) -> Register:
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)


def _with_base(base: int) -> Callable[[Register], Register]:
    factor = 1 / Fraction(decimal.Context(60).ln(base))
    return lambda x: _if_positive(x, _times(_logarithm(x), _constant(factor, x)).rounded)


def _log1p(x: Register) -> Register:
    rounded, lost = _sum(x, x.like(1))
    ratio = lost / rounded
    logarithm = _logarithm(rounded).plus(ratio.fma(-0.5 * ratio, ratio)).rounded
    return (x.math("fabs") < 2.0**-54).select(x, _if_positive(rounded, logarithm))


def _positive_power(x: Register, y: Register) -> Register:
    exponent = _times(_ordered_sum(*_logarithm(x, is_long=True)), _Pair(y, y.like(0)))
    extreme = ((x > 1) ^ (y < 0)).select(math.inf, x.like(0))
    return ((x > 0) & (x < math.inf)).select(_exponential(*exponent), extreme)


def _sine_and_cosine(x: Register) -> tuple[Register, _Pair, _Pair]:
    """The quadrant of |x|, and the sine and cosine of what is left."""
    first, second, third = _parts(_HALF_PI, 3)
    size = x.math("fabs")
    turns, quadrant = nearest_whole(size, 2 / math.pi)
    middle = _product(turns, x.like(-second))
    rest = _sum(turns.fma(-first, size), middle.high).plus(turns.fma(-third, middle.low))
    square = _times(rest, rest)
    z = square.high
    odd = polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)])
    even = polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in range(2, 9)])
    sine = _ordered_sum(rest.high, (rest.high * z).fma(odd, rest.low * z.fma(-0.5, 1)))
    cosine = _ordered_sum(x.like(1), z * -0.5).plus((z * z).fma(even, square.low * -0.5))
    return quadrant, sine, _ordered_sum(*cosine)


def _trigonometric(name: str, x: Register) -> Register:
    quadrant, sine, cosine = _sine_and_cosine(x)
    quadrant += int(name == "cos")
    is_odd = (quadrant & 1).ne(0)
    if name == "tan":
        size = _over(cosine.where(is_odd, sine), sine.where(is_odd, cosine)).rounded
        is_negated = is_odd
    else:
        size, is_negated = is_odd.select(cosine.high, sine.high), (quadrant & 2).ne(0)
    if name != "cos":
        is_negated ^= bits_of(x) < 0
    near = is_negated.select(-size, size)
    return x.builder.unless(x.math("fabs") > _NEAR, near, lambda: x.library_math(name))


@functools.cache
def _arctangent_series() -> list[float]:
    """(atan(t) - t) / t**3 in t**2, for |t| <= tan(pi / 8): Taylor's series, economized."""
    taylor = Polynomial([(-1) ** k / (2 * k + 1) for k in range(1, 30)])
    short = taylor.convert(kind=Chebyshev, domain=[0, 0.172]).truncate(12)
    return list(short.convert(kind=Polynomial).coef)


def _atan2(y: Register, x: Register) -> Register:
    rise, run = y.math("fabs"), x.math("fabs")
    is_steep, is_behind = rise > run, bits_of(x) < 0
    short, long = is_steep.select(run, rise), is_steep.select(rise, run)
    long = long.eq(0).select(1, long)
    is_diagonal = short > long * math.tan(math.pi / 8)
    t = _over(
        _ordered_sum(is_diagonal.select(-long, 0), short),
        _ordered_sum(long, is_diagonal.select(short, 0)),
    )
    z = t.high * t.high
    rest = (t.high * z).fma(polynomial(z, _arctangent_series()), t.low.fma(-z, t.low))
    eighths = is_diagonal.to(x.dtype)
    eighths = is_steep.select(2 - eighths, eighths)
    eighths = is_behind.select(4 - eighths, eighths)
    sign, (high, low) = (is_steep ^ is_behind).select(-1, x.like(1)), _parts(_HALF_PI / 2)
    angle = _ordered_sum(eighths * high, sign * t.high).plus(eighths.fma(low, sign * rest))
    is_far = (long > _WIDEST) | (long < 1 / _WIDEST)
    near = angle.rounded.math("copysign", y)
    return x.builder.unless(is_far, near, lambda: y.library_math("atan2", x))


def _fmod(x: Register, y: Register) -> Register:
    size, divisor = x.math("fabs"), y.math("fabs")
    quotient = (size / divisor).math("trunc")
    rest = (-quotient).fma(divisor, size)  # Exact. The quotient may have been rounded up.
    near = (rest < 0).select(rest + divisor, rest).math("copysign", x)
    is_far = (quotient > 2.0**52) | divisor.eq(math.inf)
    return x.builder.unless(is_far, near, lambda: x.library_math("fmod", y))


_DERIVED = ("sinh", "cosh", "asinh", "acosh", "atanh", "atan", "asin", "acos")
FUNCTIONS: dict[str, Callable[..., Register]] = {
    "exp": lambda x: _exponential(x, x.like(0)),
    "expm1": _expm1,
    "tanh": _tanh,
    "log": lambda x: _if_positive(x, _logarithm(x).rounded),
    "log2": _with_base(2),
    "log10": _with_base(10),
    "log1p": _log1p,
    "pow": lambda x, y: signed_power(x, y, _positive_power),
    "atan2": _atan2,
    "fmod": _fmod,
    **{name: functools.partial(_trigonometric, name) for name in ("sin", "cos", "tan")},
    **{name: libm.FUNCTIONS[name] for name in _DERIVED},
}
