"""Vectorised float32 exp, log, tanh and erf. Other functions come from the target's C library.

The polynomials are minimax fits, highest order first. The tests bound each error in ulps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, accumulator, float32, int32

# (expm1(r) - r) / r**2 for |r| <= log(2) / 2
_EXP = (0.00139465545, 0.00836664395, 0.0416662806, 0.166665425, 0.500000006)
# (log1p(f) - f) / f**2 for |f| <= 1/3
_LOG = (-0.133117312, 0.140062288, -0.120781522, 0.140008247, -0.166895034)
_LOG_LOW = (0.200107714, -0.249995073, 0.333332079, -0.500000027)
# erf(x) / x - 1 in x**2, for |x| <= 1
_ERF_NEAR = (7.88912283e-05, -0.000802084227, 0.00518953545, -0.0268544446)
_ERF_NEAR_LOW = (0.112836002, -0.376126271, 0.128379166)
# log(erfc(x)) for 1 <= x <= 4
_ERF_FAR = (0.000154234619, -0.00263903369, 0.020630995, -0.100642881)
_ERF_FAR_LOW = (-0.640915881, -1.12545936, -0.000733600809)

_LOG_2_HIGH = 0.693145751953125  # Few enough bits that its multiples are exact.
_ROUNDER = 1.5 * 2**23  # Adding it rounds to a whole number, which lands in the low bits.
_ROUNDER_BITS = 0x4B400000
_TWO_THIRDS_BITS = 0x3F2AAAAB


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _split_exponential(x: Register) -> tuple[Register, Register]:
    """`n` and `m` such that exp(x) = 2**n * (1 + m)."""
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.fma(_LOG_2_HIGH - math.log(2), whole.fma(-_LOG_2_HIGH, x))
    return shifted.bitcast(int32) - _ROUNDER_BITS, (rest * rest).fma(_polynomial(rest, _EXP), rest)


def _power_of_two(n: Register) -> Register:
    return ((n + 127) << 23).bitcast(float32)


def _exp(x: Register) -> Register:
    vanishes = x < -104  # Kept out of the arithmetic, since underflow is slow on some processors.
    n, m = _split_exponential(vanishes.select(0, x.at_most(89)))
    half = n >> 1  # Two factors reach both the subnormals and infinity.
    return vanishes.select(0, (m + 1) * _power_of_two(half) * _power_of_two(n - half))


def _tanh(x: Register) -> Register:
    n, m = _split_exponential(x.math("fabs").at_most(10) * 2)
    scale = _power_of_two(n)
    grown = scale.fma(m, scale - 1)
    return (grown / (grown + 2)).math("copysign", x)


def _log(x: Register) -> Register:
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**23, x).bitcast(int32)
    n = (bits - _TWO_THIRDS_BITS) >> 23
    f = (bits - (n << 23)).bitcast(float32) - 1
    exponent = tiny.select(n - 23, n).to(float32)
    small = exponent.fma(math.log(2) - _LOG_2_HIGH, (f * f).fma(_polynomial(f, _LOG + _LOG_LOW), f))
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(exponent.fma(_LOG_2_HIGH, small), special)


def _erf(x: Register) -> Register:
    size = x.math("fabs").at_most(4)
    near = size.fma(_polynomial(size * size, _ERF_NEAR + _ERF_NEAR_LOW), size)
    n, m = _split_exponential(_polynomial(size, _ERF_FAR + _ERF_FAR_LOW))
    far = (m + 1).fma(-_power_of_two(n), 1)
    return (size > 1).select(far, near).math("copysign", x)


_OWN: dict[str, Callable[[Register], Register]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
PORTABLE: dict[str, Callable[[Register], Register]] = {}
"""The functions that C's library lacks. Every target uses these, in float32 and float64."""


def is_own(name: str, dtype: DType, target: Target) -> bool:
    return name in _OWN and accumulator(dtype) is float32 and not target.native_math


def function(name: str, x: Register, *others: Register) -> Register:
    if name in PORTABLE:
        return PORTABLE[name](x, *others)
    return _OWN[name](x) if is_own(name, x.dtype, x.builder.target) else x.math(name, *others)
