"""The logarithm of the gamma function, and its derivatives.

Each takes a small argument to a short interval by the recurrence `gamma(x + 1) = x * gamma(x)`,
has an asymptotic series for a large one, and reflects a negative one.
"""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from ingle.core.errors import ArgumentError
from ingle.functions.arguments import as_count
from ingle.functions.elementwise import fits
from ingle.functions.elementwise.arithmetic import floor, round
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.special import (
    central_sin_pi,
    is_double,
    on_floats,
    polynomial,
    real_operand,
)
from ingle.functions.elementwise.transcendental import log
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_LARGE = 8
_MOST_NEGATIVE_STEPS = 4
"""Down to here `lgamma` is often small, and the terms of a reflection would cancel."""
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510),
    *(43867 / 798, -174611 / 330),
)
"""The Bernoulli numbers of order 2, 4, 6 and so on."""
_DIGAMMA_ZERO = (1.4616321325302124, 1.2438149938918909e-08)
"""As a part that is exact in float32, and the rest."""
_HIGHEST_ORDER = 20


def _asymptotic_series(x: Tensor, n: int) -> Tensor:
    """The sum of `B(2k) * (2k + n - 1)! / (2k)! / x**(2k - 2)` for `k` from 1."""
    count = 10 if is_double(x) else 4
    coefficients = [
        number * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, number in enumerate(_BERNOULLI[:count], 1)
    ]
    return polynomial(1 / x / x, coefficients[::-1])


@on_floats
def _lgamma(x: Tensor) -> Tensor:
    given = real_operand("lgamma", x)
    is_reflected = given < -_MOST_NEGATIVE_STEPS - 0.5
    z = where(is_reflected, -given, given)
    whole = round(z)
    offset = z - whole
    # The ratio of gamma(z) to gamma(2 + offset); below 2, its reciprocal.
    down = [where(whole > k + 1, z - k, 1) for k in range(1, _LARGE - 1)]
    up = [where(whole <= k, offset + k, 1) for k in range(-_MOST_NEGATIVE_STEPS, 2)]
    ratio = abs(functools.reduce(operator.mul, down + up))
    logarithm = log(where(z < _LARGE, ratio, z))
    central = polynomial(offset, fits.LGAMMA[is_double(z)]) * offset
    small = central + where(whole < 2, -logarithm, logarithm)
    rest = _asymptotic_series(z, -1) / z + (math.log(2 * math.pi) - 1) / 2
    result = where(z < _LARGE, small, (z - 0.5) * (logarithm - 1) + rest)
    reflected = -log(abs(central_sin_pi(offset)) * (z * (1 / math.pi))) - result
    is_pole = (z == math.inf) | (is_reflected & (offset == 0))
    return converted(where(is_pole, math.inf, where(is_reflected, reflected, result)), x.dtype)


def lgamma(x: Tensor, /) -> Tensor:
    """The logarithm of the gamma function's magnitude. It is infinite at 0, -1, -2 and so on."""
    return apply(_lgamma, x)


gradient(_lgamma, lambda g, x: g * digamma(x))


def _cot_pi(x: Tensor) -> Tensor:
    """The cotangent of `pi * x`, accurate near its zeros as well as its poles."""
    offset = x - round(x)
    return central_sin_pi(0.5 - abs(offset)) / central_sin_pi(offset)


@on_floats
def _digamma(x: Tensor) -> Tensor:
    given = real_operand("digamma", x)
    is_reflected = given < 0
    z = abs(given)
    fraction = z - floor(z)
    from_zero = (fraction - (_DIGAMMA_ZERO[0] - 1)) - _DIGAMMA_ZERO[1]
    small = polynomial(fraction - 0.5, fits.DIGAMMA[is_double(z)]) * from_zero / (fraction + 1)
    for k in range(1, _LARGE - 1):
        small = small + where(z >= k + 1, 1 / (z - k), 0)
    large = log(z) - (_asymptotic_series(z, 0) / z + 0.5) / z
    result = where(z < _LARGE, small, large)  # Below 1, this is digamma(z + 1).
    reflected = result + where(z < 1, 0, 1 / z) + _cot_pi(z) * math.pi
    reflected = where(fraction == 0, math.nan, reflected)
    return converted(where(is_reflected, reflected, result - where(z < 1, 1 / given, 0)), x.dtype)


def digamma(x: Tensor, /) -> Tensor:
    """The derivative of `lgamma`. It is `-inf` at 0, and NaN at -1, -2 and so on."""
    return apply(_digamma, x)


gradient(_digamma, lambda g, x: g * polygamma(1, x))


def _cot_derivative(cot: Tensor, n: int) -> Tensor:
    """The n-th derivative of `cot(pi * x)`, times `(-1)**n`: a polynomial in the cotangent."""
    form = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        form = form.deriv() * np.polynomial.Polynomial([math.pi, 0, math.pi])
    even = polynomial(cot * cot, form.coef[::-2].tolist())
    return even if n % 2 else even * cot


@on_floats
def _polygamma(x: Tensor, *, n: int) -> Tensor:
    given = real_operand("polygamma", x)
    is_reflected = given < 0
    z = where(is_reflected, 1 - given, given)
    # `n! * sum((z + k) ** -(n + 1))`: the first terms one by one, and the rest by the series.
    steps = 10 + n if is_double(z) else 5 + n // 2
    far = z + steps
    series = (_asymptotic_series(far, n) / far + math.factorial(n) / 2) / far
    # Most of the factorial goes inside the powers, which would underflow before the result.
    unit = 2.0 ** math.floor(math.log2(math.factorial(n)) / (n + 1))
    total = (series + float(math.factorial(n - 1))) / unit**n * (unit / far) ** n
    for k in reversed(range(steps)):
        total = total + (unit / (z + k)) ** (n + 1) * (math.factorial(n) / unit ** (n + 1))
    poles = _cot_derivative(_cot_pi(given), n) * math.pi
    if n % 2:
        result = where(is_reflected, poles - total, total)
    else:
        result = -where(is_reflected, poles + total, total)
    is_pole = (given <= 0) & (given == floor(given))
    return converted(where(is_pole, math.inf if n % 2 else -math.inf, result), x.dtype)


def polygamma(n: int, x: Tensor, /) -> Tensor:
    """The `n`-th derivative of `digamma`, for `n` up to 20."""
    if (n := as_count("polygamma", "n", n)) > _HIGHEST_ORDER:
        raise ArgumentError(f"polygamma: n is at most {_HIGHEST_ORDER}, not {n}")
    return apply(_polygamma, x, n=n) if n else digamma(x)


gradient(_polygamma, lambda g, x, n: g * apply(_polygamma, x, n=n + 1))
