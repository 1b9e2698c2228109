"""Signs, rounding, division, square roots and remainders."""

from __future__ import annotations

import math
from collections.abc import Callable

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.floats import (
    bits_of,
    format_of,
    is_finite,
    opaque,
    scaled,
    significand,
)
from ingle.core import dtypes


def _copysign(x: Register, y: Register) -> Register:
    sign, rest = dtypes.integer_range(format_of(x).signed)
    return ((bits_of(x) & rest) | (bits_of(y) & sign)).bitcast(x.dtype)


def _rounding(name: str) -> Callable[[Register], Register]:
    return lambda x: is_finite(x).select(_copysign(x.math(f"native_{name}"), x), x)


def _rint(x: Register) -> Register:
    """Rounds by adding and subtracting a large number, since Mesa's float64 `round` is wrong."""
    size, limit = x.math("fabs"), 2.0 ** format_of(x).fraction_bits
    return (size < limit).select(_copysign(opaque(size + limit) - limit, x), x)


def _divide(x: Register, y: Register) -> Register:
    """GPUs multiply by a rough reciprocal. One Newton step, with a fused `fma`, rounds it right."""
    reach = (format_of(x).bias + 1) // 2
    shift = 2.0 ** (reach * 3 // 4)  # Keeps the reciprocal and the residual from underflowing.
    scale = (y.math("fabs") > 2.0**reach).select(1 / shift, x.like(1))
    scale = (x.math("fabs") < 2.0**-reach).select(shift, scale)
    x, y = opaque(x * scale), opaque(y * scale)
    reciprocal = opaque(1 / y)
    rough = opaque(x * reciprocal)
    better = opaque((-rough).fma(y, x)).fma(reciprocal, rough)
    return (is_finite(better) & rough.ne(0)).select(better, rough)


def _sqrt(x: Register) -> Register:
    reach = (format_of(x).bias + 1) // 2
    is_small = x < 2.0**-reach
    square = opaque(is_small.select(x * 2.0**reach, x))
    rough = opaque(square.math("native_sqrt"))
    root = opaque(opaque((-rough).fma(rough, square)).fma(opaque(0.5 / rough), rough))
    root = is_small.select(root * 2.0 ** (-reach // 2), root)
    return ((x > 0) & is_finite(x)).select(root, (x < 0).select(math.nan, x))


def _fmod(x: Register, y: Register) -> Register:
    """Exact: long division of the significands, a few bits at a time."""
    builder, spare = x.builder, x.dtype.bits - format_of(x).fraction_bits - 1
    (dividend, high), (divisor, low) = significand(x), significand(y)
    divisor = divisor.at_least(1)
    rest, gap = builder.variable(dividend % divisor), high - low
    with builder.loop(0, gap, spare) as done:
        rest.set((rest.get() << (gap - done).at_most(spare).to(divisor.dtype)) % divisor)
    reduced = _copysign(scaled(rest.get().to(x.dtype), low), x)
    is_defined = is_finite(x) & y.eq(y) & y.ne(0)
    return is_defined.select((x.math("fabs") < y.math("fabs")).select(x, reduced), math.nan)


FUNCTIONS: dict[str, Callable[..., Register]] = {
    "copysign": _copysign,
    "div": _divide,
    "sqrt": _sqrt,
    "fmod": _fmod,
    "rint": _rint,
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
}
