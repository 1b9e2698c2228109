"""Products, quotients and roots of complex numbers, from their parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ingle.functions.creation import ones_like
from ingle.functions.elementwise import transcendental as real
from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.floating import copysign, hypot
from ingle.functions.elementwise.logic import isinf, where
from ingle.tensor.tensor import Tensor


class Parts(NamedTuple):
    real: Tensor
    imag: Tensor

    def map(self, function: Callable[..., Tensor], *arguments: Any) -> Parts:
        return Parts(function(self.real, *arguments), function(self.imag, *arguments))

    def times_i(self) -> Parts:
        return Parts(-self.imag, self.real)

    def over_i(self) -> Parts:
        return Parts(self.imag, -self.real)

    def greater_part(self) -> Tensor:
        """The greater magnitude of the two. An infinity wins even over NaN."""
        is_infinite = isinf(self.real) | isinf(self.imag)
        return where(is_infinite, math.inf, maximum(abs(self.real), abs(self.imag)))


def choose(condition: Tensor, x: Parts, y: Parts) -> Parts:
    return Parts(where(condition, x.real, y.real), where(condition, x.imag, y.imag))


def multiply(x: Parts, y: Parts) -> Parts:
    return Parts(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def divide(x: Parts, y: Parts) -> Parts:
    """Smith's method: dividing through by the divisor's greater part avoids its square."""
    is_steep = abs(y.real) < abs(y.imag)
    (a, b), (c, d) = choose(is_steep, x.over_i(), x), choose(is_steep, y.over_i(), y)
    ratio = where(c == 0, d, d / c)
    scale = where(c == 0, abs(d), c + d * ratio)
    return Parts((a + b * ratio) / scale, (b - a * ratio) / scale)


def sqrt(z: Parts) -> Parts:
    a, b = z
    # A power of 4 keeps the sum from overflow and underflow, and has an exact root.
    root_of_scale = where(z.greater_part() > 1, 0.5, ones_like(a) * 2)
    scale = root_of_scale * root_of_scale
    greater = real.sqrt((abs(a) * scale + hypot(a * scale, b * scale)) * 0.5) / root_of_scale
    lesser = where(greater == 0, 0, abs(b) / (greater * 2))
    # Select the infinite cases explicitly: a shader compiler may assume finite arithmetic.
    greater, lesser = choose(isinf(a), Parts(abs(a), abs(b) * 0), Parts(greater, lesser))
    root = choose(a < 0, Parts(lesser, greater), Parts(greater, lesser))
    root = root.map(lambda part: where(isinf(b), math.inf, part))
    return Parts(root.real, copysign(root.imag, b))
