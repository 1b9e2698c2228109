"""Vectorised float32 exp, log, tanh and erf, with exp2 and erfinv.

The polynomials are minimax fits, highest order first. The tests bound each error in ulps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ingle.compiler.kernel import double_math, widened_math
from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.floats import by_precision, power_of_two
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, accumulator, float32, float64, int32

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
# erfinv(x) / x, in pieces by w = -log(1 - x**2). A piece is the greatest sqrt(w) that it covers, a
# centre, and a Chebyshev fit in the distance from that centre: of w at first, and then of sqrt(w).
_ERFINV_SINGLE = (
    (2, 2, """
        -9.9903258e-09 6.53717232e-08 3.05748646e-07 -4.86038813e-06 7.60076967e-06 0.000215916899
        -0.00169216194 -0.00196813288 0.249768072 1.37721521"""),
    (4, 3, """
        6.20567848e-06 0.000126523074 -0.000336948077 -6.65282545e-05 0.00151018152 -0.00359532431
        0.00567919463 -0.00763724608 0.00944602312 1.00167495 2.83297679"""),
)  # fmt: skip
_ERFINV_DOUBLE = (
    (2, 2, """
        -3.4136406502032177e-17 2.5884910352444674e-16 1.222719405955743e-15 -1.9359469365902712e-14
        1.7604145605831797e-14 8.436753031120145e-13 -4.3327489645187055e-12 -2.122917511777252e-11
        2.9392340169558057e-10 -2.563393500225632e-10 -1.289605182424938e-08 6.906216091011562e-08
        3.1694288966981394e-07 -4.874470706525698e-06 7.5815503738158815e-06 0.00021593778928152702
        -0.00169214836977081 -0.001968143541781632 0.24976806887075081 1.3772152115148184"""),
    (3.5, 2.75, """
        -2.124504361558312e-08 -4.692558761225903e-08 2.500847789966734e-07 -2.2996346166241324e-08
        -1.1277102172966582e-06 2.0014316594630413e-06 1.0247827637863324e-06
        -1.0559728857119475e-05 1.6081767466417654e-05 1.4494590226481366e-05 -9.54946824017915e-05
        0.00012013940005179566 0.00015708755051289488 -0.0007694569520406569 0.0009185024898281495
        0.000956761048493723 -0.005623246678775705 0.011501660640148344 -0.016017298396988094
        0.017953959851187137 0.9950856902414793 2.5832938084582984"""),
    (6.01, 4.75, """
        -1.9274635321124196e-12 5.46424297812283e-12 1.0887217199154581e-11 -7.38199036224144e-11
        1.7105725184656078e-10 -2.3017942071037077e-10 -1.9923989415119035e-10 2.749477925270702e-09
        -1.0883855576290954e-08 2.982827314177682e-08 -6.563823185349475e-08 1.2526192807912575e-07
        -2.322465199554528e-07 5.226252798787702e-07 -1.6850375567963063e-06 6.7862487514877875e-06
        -2.801719152333858e-05 0.00010545653779602272 -0.00030489083210787576 5.4414078621200734e-05
        1.01032434392248 4.597326292327093"""),
)  # fmt: skip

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


def _exp2(x: Register) -> Register:
    limit = by_precision(x, 160, 1100)  # Beyond this, the result is 0 or infinite.
    held = x.eq(x).select(x, 0).at_least(-limit).at_most(limit)
    whole = held.math("rint")
    n = whole.to(int32)
    half = n >> 1  # Two factors reach both the subnormals and infinity.
    scaled = function("exp", (held - whole) * math.log(2)) * power_of_two(half, x)
    return x.eq(x).select(scaled * power_of_two(n - half, x), x)


def _erfinv(x: Register) -> Register:
    size = x.math("fabs")
    w = -function("log", (1 - size) * (1 + size))
    root, ratio, covered = w.math("sqrt"), w, 0.0
    for end, centre, fit in _ERFINV_SINGLE if x.dtype is float32 else _ERFINV_DOUBLE:
        piece = _polynomial((root if covered else w) - centre, [*map(float, fit.split())])
        ratio, covered = (root > covered).select(piece, ratio) if covered else piece, end
    outside = size.eq(1).select(x.like(math.inf).math("copysign", x), math.nan)
    return (size < 1).select(ratio * x, outside)


_OWN: dict[str, Callable[[Register], Register]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
PORTABLE: dict[str, Callable[[Register], Register]] = {"exp2": _exp2, "erfinv": _erfinv}
"""What some target's library lacks. Every target uses these, in float32 and float64."""


def is_own(name: str, dtype: DType, target: Target) -> bool:
    has_wide_vectors = not target.is_gpu and target.register_bytes >= 32
    if dtype is float64:
        return name in double_math.FUNCTIONS and has_wide_vectors and target.fuses_multiply_add
    is_widened = name in widened_math.NAMES and has_wide_vectors
    return (name in _OWN or is_widened) and accumulator(dtype) is float32 and not target.native_math


def function(name: str, x: Register, *others: Register) -> Register:
    if name in PORTABLE:
        return PORTABLE[name](x, *others)
    if not is_own(name, x.dtype, x.builder.target):
        return x.math(name, *others)
    if x.dtype is float64:
        with x.builder.inlining(double_math.FUNCTIONS):
            return x.math(name, *others)
    return _OWN[name](x) if name in _OWN else widened_math.function(name, x, *others)
