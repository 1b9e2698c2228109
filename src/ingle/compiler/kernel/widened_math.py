"""The rest of float32's math on a CPU, in whole vectors, where C's library takes a lane at a time.

Each function is `libm`'s float64 one, so its result is all but always the nearest float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ingle.compiler.kernel import libm
from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.libm.floats import nearest_whole
from ingle.compiler.kernel.libm.trigonometric import in_quadrant
from ingle.core.dtypes import float32, float64

_SHORT_HALF_PI = round(math.pi / 2 * 2**32) / 2**32
_HALF_PI = _SHORT_HALF_PI, (math.pi / 2 - _SHORT_HALF_PI) + math.cos(math.pi / 2)
"""As a sum. The cosine is what rounding took from pi / 2."""
_NEAR = 2.0**20
"""Up to this angle, the multiples of the first part are exact."""
_EXACT_QUOTIENT = 2.0**28
"""Below this, float64 has the whole part of a quotient of float32s, and its product, exactly."""

_TRIGONOMETRIC: dict[str, Callable[[Register, Register], Register]] = {
    "sin": lambda sine, cosine: sine,
    "cos": lambda sine, cosine: cosine,
    "tan": lambda sine, cosine: sine / cosine,
}
_INLINED = {
    **{name: libm.FUNCTIONS[name] for name in ("exp", "log", "expm1", "log1p", "log2", "log10")},
    **{name: libm.FUNCTIONS[name] for name in ("sinh", "cosh", "asinh", "acosh", "atanh", "pow")},
    **{name: libm.FUNCTIONS[name] for name in ("asin", "acos", "atan", "atan2")},
}
NAMES = frozenset([*_TRIGONOMETRIC, *_INLINED, "fmod"])


def function(name: str, *operands: Register) -> Register:
    with operands[0].builder.inlining(_INLINED):
        if name in _TRIGONOMETRIC:
            return _trigonometric(name, operands[0])
        if name == "fmod":
            return _fmod(*operands)
        return _narrowed(_INLINED[name](*(each.to(float64) for each in operands)))


def _narrowed(x: Register) -> Register:
    """Fenced, or LLVM may go on to float16 in one step, by a function that the JIT lacks."""
    return x.to(float32).math("arithmetic.fence")


def _trigonometric(name: str, x: Register) -> Register:
    wide = x.to(float64)
    rest = wide.math("fabs")
    turns, quadrant = nearest_whole(rest, 2 / math.pi)
    for part in _HALF_PI:
        rest = turns.fma(-part, rest)
    near = _narrowed(_TRIGONOMETRIC[name](*in_quadrant(wide, quadrant, rest)))
    return x.builder.unless(x.math("fabs") > _NEAR, near, lambda: x.library_math(name))


def _fmod(x: Register, y: Register) -> Register:
    wide, divisor = x.to(float64), y.to(float64)
    quotient = (wide / divisor).math("trunc")
    near = _narrowed(wide - quotient * divisor).math("copysign", x)
    is_near = (quotient.math("fabs") < _EXACT_QUOTIENT) & (y.math("fabs") < math.inf)
    return x.builder.unless(~is_near, near, lambda: x.library_math("fmod", y))
