"""Symbolic numbers, with which work that was done for one size serves others.

Ordinary code runs once on `Symbolic` numbers. Their `Trace` notes the arithmetic, and a guard for
each comparison, and `compiled` turns that into a function that gives the same result for other
numbers, or `None` if the code would have gone another way.

Every guard is a reason to trace again, so code that only wants a shortcut or a tuning choice asks
through `surely_equal`, `estimate` and their like, which add none or few.
"""

from ingle.core.symbolic.codegen import compiled
from ingle.core.symbolic.numbers import Symbolic, Trace
from ingle.core.symbolic.queries import (
    estimate,
    is_symbolic,
    lifted,
    probably_less,
    surely_divides,
    surely_equal,
    surely_less,
)
from ingle.core.symbolic.relations import symbolic_sizes
from ingle.core.symbolic.structures import example, mapped, symbols_in

__all__ = [
    "Symbolic",
    "Trace",
    "compiled",
    "estimate",
    "example",
    "is_symbolic",
    "lifted",
    "mapped",
    "probably_less",
    "surely_divides",
    "surely_equal",
    "surely_less",
    "symbolic_sizes",
    "symbols_in",
]
