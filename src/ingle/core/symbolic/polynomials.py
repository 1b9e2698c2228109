"""Integer polynomials in a normal form, so that equal expressions are equal tuples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the variables that are multiplied, in ascending order."""
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Monomials and their coefficients, highest degree first. Zero has no terms."""
Interval: TypeAlias = tuple[float, float]
"""Both ends are included. Each is an integer or an infinity."""

UNBOUNDED: Interval = (-math.inf, math.inf)


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def variable(number: int) -> Terms:
    return (((number,), 1),)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def add(a: Terms, b: Terms) -> Terms:
    return _collected((*a, *b))


def subtract(a: Terms, b: Terms) -> Terms:
    return _collected((*a, *((monomial, -coefficient) for monomial, coefficient in b)))


def multiply(a: Terms, b: Terms) -> Terms:
    return _collected((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for number in factor:
        if number not in rest:
            return None
        rest.remove(number)
    return tuple(rest)


def divide(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """`a` as `quotient * b + rest`, where `b`'s leading term divides no term of `rest`."""
    (leading, scale), quotient, rest = b[0], [], []
    while a:
        monomial, coefficient = a[0]
        left = None if coefficient % scale else _without(monomial, leading)
        if left is None:
            rest.append(a[0])
            a = a[1:]
        else:
            quotient.append((left, coefficient // scale))
            a = subtract(a, multiply((quotient[-1],), b))
    return _collected(quotient), _collected(rest)


def primitive_part(terms: Terms) -> tuple[Terms, int, int]:
    """`terms` as `part * scale + offset`. Bounds are kept by part, so `2n < 8` tells of `n` too."""
    offset = 0 if terms[-1][0] else terms[-1][1]
    varying = terms[:-1] if offset else terms
    scale = math.gcd(*(coefficient for _, coefficient in varying))
    scale = scale if varying[0][1] > 0 else -scale
    return tuple((monomial, each // scale) for monomial, each in varying), scale, offset


def scaled(interval: Interval, scale: int, offset: int = 0) -> Interval:
    low, high = interval if scale > 0 else interval[::-1]
    return low * scale + offset, high * scale + offset


def bounds(terms: Terms, bounds_of: Callable[[int], Interval]) -> Interval:
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms:
        least, most = scaled(_product([*map(bounds_of, monomial)]), coefficient)
        low, high = low + least, high + most
    return low, high


def _product(factors: list[Interval]) -> Interval:
    if len(factors) == 1:
        return factors[0]
    if any(low < 0 for low, _ in factors):
        return UNBOUNDED
    highs = [high for _, high in factors]
    return math.prod(low for low, _ in factors), 0 if 0 in highs else math.prod(highs)
