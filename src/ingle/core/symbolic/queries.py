"""Questions about numbers that may be symbolic, for code that is right whatever the answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ingle.core.symbolic import polynomials
from ingle.core.symbolic.numbers import Symbolic, terms_of, value_of
from ingle.core.symbolic.structures import example, symbols_in

T = TypeVar("T")

_MOST_GROWTH, _MOST_SHRINKAGE, _SMALL = 8, 16, 64


def is_symbolic(x: Any) -> bool:
    return type(x) is Symbolic


def surely_equal(a: Any, b: Any) -> bool:
    """Whether two integers, or nested tuples of them, are equal at every size."""
    if a is b:
        return True
    if type(a) is Symbolic or type(b) is Symbolic:
        if value_of(a) != value_of(b):
            return False
        difference = a - b
        return type(difference) is int or difference.trace.bounds(difference) == (0, 0)
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(surely_equal, a, b))
    return bool(a == b)


def surely_less(a: Any, b: Any) -> bool:
    gap = b - a
    return bool((gap.trace.bounds(gap)[0] if type(gap) is Symbolic else gap) > 0)


def surely_divides(divisor: Any, x: Any) -> bool:
    if type(divisor) is type(x) is int:
        return x % divisor == 0
    if value_of(x) % value_of(divisor):
        return False
    return not polynomials.divide(terms_of(x), terms_of(divisor))[1]


def probably_less(a: Any, b: Any) -> bool:
    """`a < b`, for a choice that only affects speed."""
    return surely_less(a, b) or (not surely_less(b - 1, a) and estimate(a) < estimate(b))


def estimate(x: Any) -> int:
    """An integer's value in this trace, for tuning. Only its order of magnitude is guarded."""
    if type(x) is not Symbolic:
        return x  # type: ignore[no-any-return]
    x.trace.remembered((estimate, id(x)), _confine, x)
    return x.value  # type: ignore[no-any-return]


def _confine(x: Symbolic) -> None:
    for monomial, _ in x.terms:
        for factor in map(x.trace.variables.__getitem__, monomial):
            if factor.value > 0:
                x.trace.is_at_least(factor, factor.value // _MOST_SHRINKAGE)
                x.trace.is_at_least(factor, max(factor.value * _MOST_GROWTH, _SMALL) + 1)


def lifted(function: Callable[..., T], *operands: Any) -> T:
    """`function(*operands)`. If they hold symbolic numbers, it is called afresh for each size.

    The result is then a `Symbolic`, whatever its type. A `ValueError` counts as a failed guard.
    """
    first = next(symbols_in(operands), None)
    if first is None:
        return function(*operands)

    def call() -> Any:
        return first.trace.call(function, operands, function(*example(operands)))

    return first.trace.remembered((lifted, function, operands), call)  # type: ignore[no-any-return]
