"""The inverse circular and hyperbolic functions. A zero's sign picks the side of a branch cut."""

from __future__ import annotations

import math

from ingle.functions.dtype_info import finfo
from ingle.functions.elementwise import transcendental as real
from ingle.functions.elementwise.floating import copysign, hypot
from ingle.functions.elementwise.logic import isinf, isnan, where
from ingle.tensor.tensor import Tensor
from ingle.transforms.complex.arithmetic import Parts, choose, sqrt
from ingle.transforms.complex.exponential import log


def _is_huge(z: Parts) -> Tensor:
    """Whether `z + 1` rounds to `z`, so that the asymptotic formula is exact."""
    return z.greater_part() > 1 / finfo(z.real).eps


def _triangle(z: Parts) -> Parts:
    """The real part of `sqrt(1 - z*z)`, and the imaginary part of `asin(z)`, by Kahan's roots."""
    a, b = z
    below, above = sqrt(Parts(1 - a, -b)), sqrt(Parts(1 + a, b))
    adjacent = below.real * above.real - below.imag * above.imag
    height = real.asinh(below.real * above.imag - below.imag * above.real)
    asymptote = Parts(abs(b), copysign(log(z).real + math.log(2), b))
    return choose(_is_huge(z), asymptote, Parts(adjacent, height))


def asin(z: Parts) -> Parts:
    adjacent, height = _triangle(z)
    return Parts(where(z.real == 0, z.real, real.atan2(z.real, adjacent)), height)


def acos(z: Parts) -> Parts:
    adjacent, height = _triangle(z)
    return Parts(where(z.real == 0, math.pi / 2, real.atan2(adjacent, z.real)), -height)


def acosh(z: Parts) -> Parts:
    angle, height = acos(z)
    return Parts(abs(height), copysign(angle, z.imag))


def atanh(z: Parts) -> Parts:
    a, b = abs(z.real), z.imag
    gap = hypot(1 - a, b)
    # Beside the pole the gap's square would underflow, and elsewhere the logarithms would cancel.
    by_pole = 0.5 * (real.log(hypot(1 + a, b)) - real.log(gap))
    length = where(gap < 0.5, by_pole, 0.25 * real.log1p(4 * a / (gap * gap)))
    angle = 0.5 * real.atan2(2 * b, (1 - a) * (1 + a) - b * b)
    size = hypot(a, b)
    asymptote = Parts(
        where(isinf(size), 0, a / size / size), where(isnan(b), b, copysign(math.pi / 2, b))
    )
    length, angle = choose(_is_huge(z), asymptote, Parts(length, angle))
    return Parts(copysign(where(a == 0, 0, length), z.real), angle)
