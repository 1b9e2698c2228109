"""Trigonometric functions, accurate for arguments of any size, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.floats import (
    bits_of,
    by_precision,
    format_of,
    is_finite,
    opaque,
    or_nan,
    polynomial,
    significand,
)
from ingle.core.dtypes import int32


def turns_per_radian(bits: int) -> int:
    """1 / (2 pi), with this many bits after the point. Pi comes from Machin's formula."""
    one = 1 << (bits + 32)

    def arccot(n: int) -> int:
        return sum(one // ((-n * n) ** k * n * (2 * k + 1)) for k in range(bits // 4 + 8))

    return (one << bits) // (32 * arccot(5) - 8 * arccot(239))


def _high_product(a: Register, b: Register) -> Register:
    """The upper word of an unsigned product."""
    half = a.dtype.bits // 2
    low = (1 << half) - 1
    first = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half)
    second = (a & low) * (b >> half) + (first & low)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)


def _turns_in_power(exponent: Register, x: Register) -> list[Register]:
    """The first three words of the fraction of 2**exponent / (2 pi). It is at least -width."""
    width, word = x.dtype.bits, x.unsigned()
    count = (format_of(x).bias + 1) // width + 4
    digits = turns_per_radian(width * (count - 1))
    table = [(digits >> (width * place)) % 2**width for place in reversed(range(count))]
    first, shift = (exponent + width) / width, (exponent & (width - 1)).to(word.dtype)
    words = [word.like(each) for each in table[:4]]
    for start in range(1, count - 3):
        words = [first.eq(start).select(table[start + i], old) for i, old in enumerate(words)]
    return [(words[i] << shift) | ((words[i + 1] >> 1) >> (width - 1 - shift)) for i in range(3)]


def _in_quadrants(size: Register) -> tuple[Register, Register]:
    """The nearest multiple of pi / 2, modulo 4, and what is left (Payne and Hanek's method)."""
    width, signed = size.dtype.bits, format_of(size).signed
    whole, exponent = significand(size)
    first, second, third = _turns_in_power(exponent, size)
    low = whole * second + _high_product(whole, third)
    carries = (low < whole * second).to(low.dtype) + (low >> (width - 1))  # `low` is read signed.
    high = whole * first + _high_product(whole, second) + carries
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    parts = [each.bitcast(signed).to(size.dtype) for each in (high - (quadrant << width - 2), low)]
    rest = opaque(parts[1].fma(2.0**-width, parts[0])) * (2 * math.pi * 2.0**-width)
    is_small = size < math.pi / 4
    return is_small.select(0, quadrant.to(int32)), is_small.select(size, rest)


def _sine_and_cosine(x: Register) -> tuple[Register, Register]:
    return in_quadrant(x, *_in_quadrants(x.math("fabs")))


def in_quadrant(x: Register, quadrant: Register, rest: Register) -> tuple[Register, Register]:
    """The sine and cosine of `x`, whose magnitude is `quadrant * pi / 2 + rest`."""
    square, terms = rest * rest, range(1, by_precision(x, 6, 10))
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    even = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    sine, cosine = (rest * square).fma(odd, rest), square.fma(even, 1)
    is_swapped = (quadrant & 1).ne(0)
    sine, cosine = is_swapped.select(cosine, sine), is_swapped.select(sine, cosine)
    sine = ((quadrant & 2).ne(0) ^ (bits_of(x) < 0)).select(-sine, sine)
    cosine = ((quadrant + 1) & 2).ne(0).select(-cosine, cosine)
    finite = is_finite(x)
    return finite.select(x.eq(0).select(x, sine), math.nan), finite.select(cosine, math.nan)


def _tan(x: Register) -> Register:
    sine, cosine = _sine_and_cosine(x)
    return sine.math("div", cosine)


def _atan2(y: Register, x: Register) -> Register:
    rise, run = y.math("fabs"), x.math("fabs")
    is_steep = rise > run
    slope = is_steep.select(run, rise).math("div", is_steep.select(rise, run))
    slope = rise.eq(run).select(rise.ne(0).to(x.dtype), slope)  # Both may be 0, or infinite.
    is_far = slope > math.tan(math.pi / 8)
    t = is_far.select(opaque(slope - 1) / (slope + 1), slope)
    series = [(-1) ** k / (2 * k + 1) for k in range(1, by_precision(x, 10, 22))]
    angle = opaque((t * t * t).fma(polynomial(t * t, series), t))
    angle = opaque(is_far.select(angle + math.pi / 4, angle))
    angle = opaque(is_steep.select(math.pi / 2 - angle, angle))
    return or_nan((bits_of(x) < 0).select(math.pi - angle, angle).math("copysign", y), x, y)


def _other_leg(x: Register) -> Register:
    return (opaque(1 - x) * opaque(1 + x)).math("sqrt")


FUNCTIONS: dict[str, Callable[..., Register]] = {
    "sin": lambda x: _sine_and_cosine(x)[0],
    "cos": lambda x: _sine_and_cosine(x)[1],
    "tan": _tan,
    "atan2": _atan2,
    "atan": lambda x: x.math("atan2", x.like(1)),
    "asin": lambda x: x.math("atan2", _other_leg(x)),
    "acos": lambda x: _other_leg(x).math("atan2", x),
}
