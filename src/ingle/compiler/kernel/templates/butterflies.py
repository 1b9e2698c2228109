"""Complex arithmetic in registers, and Fourier transforms of a few values as straight code."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Register
from ingle.core.dtypes import float32


class Complex(NamedTuple):
    real: Register
    imag: Register

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: Complex | complex) -> Complex:
        real = self.real.fma(other.real, -self.imag * other.imag)
        return Complex(real, self.real.fma(other.imag, self.imag * other.real))

    def turned(self, step: int, steps: int) -> Complex:
        """Times `exp(-2πi step / steps)`. Quarter turns are exact."""
        if 4 * step % steps:
            return self.times(cmath.exp(-1j * math.tau * step / steps))
        turned = self
        for _ in range(4 * step // steps % 4):
            turned = Complex(turned.imag, -turned.real)
        return turned


def unit_root(step: Register, steps: Register, inverse: Register) -> Complex:
    """`exp(-2πi step / steps)`, given `1 / steps`. Whole quarter turns are taken off exactly."""
    quarters = (step.to(inverse.dtype) * inverse).fma(4, 0.5).to(step.dtype)
    angle = (step * 4 - quarters * steps).to(inverse.dtype) * inverse * (math.pi / 2)
    square, terms = angle * angle, 5 if inverse.dtype is float32 else 9

    def taylor(first: int) -> Register:
        total = square.like(0)
        for term in range(terms, 0, -1):
            factor = (-1) ** term / math.factorial(first + 2 * term)
            total = total.fma(square, factor) if term < terms else square.like(factor)
        return total * square

    cosine, sine = taylor(0) + 1, taylor(1).fma(angle, angle)
    is_odd, is_opposite = (quarters & 1).ne(0), (quarters & 2).ne(0)
    real, imag = is_odd.select(-sine, cosine), is_odd.select(-cosine, -sine)
    return Complex(is_opposite.select(-real, real), is_opposite.select(-imag, imag))


def _weighted(start: Complex | None, terms: Sequence[tuple[Complex, float]]) -> Complex:
    total = start
    for (real, imag), weight in terms:
        if total is None:
            total = Complex(real * weight, imag * weight)
        else:
            total = Complex(real.fma(weight, total.real), imag.fma(weight, total.imag))
    assert total
    return total


def _odd_transform(values: Sequence[Complex]) -> list[Complex]:
    """By the definition, with the frequencies k and -k sharing their sums."""
    count, first = len(values), values[0]
    half = range(1, count // 2 + 1)
    sums = {j: values[j].plus(values[-j]) for j in half}
    differences = {j: values[j].minus(values[-j]) for j in half}
    results = [_weighted(first, [(each, 1) for each in sums.values()])] * count
    for k in half:
        angles = {j: math.tau * (j * k % count) / count for j in half}
        even = _weighted(first, [(sums[j], math.cos(angles[j])) for j in half])
        odd = _weighted(None, [(differences[j], math.sin(angles[j])) for j in half]).turned(1, 4)
        results[k], results[-k] = even.plus(odd), even.minus(odd)
    return results


def transform(values: Sequence[Complex]) -> list[Complex]:
    count = len(values)
    if count == 1:
        return list(values)
    if count == 2:
        return [values[0].plus(values[1]), values[0].minus(values[1])]
    factor = next(each for each in range(2, count + 1) if count % each == 0)
    if factor == count:
        return _odd_transform(values)
    parts = [transform(values[start::factor]) for start in range(factor)]
    joined = [
        transform([part[k].turned(start * k, count) for start, part in enumerate(parts)])
        for k in range(count // factor)
    ]
    return [each[position] for position in range(factor) for each in joined]
