"""Index arithmetic for one kernel, kept affine in the loop variables wherever it can be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from ingle.compiler.kernel.program import Expression
from ingle.compiler.layout import Strides, merged_axes
from ingle.compiler.schedule.dag import Pattern
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape
from ingle.core.symbolic import surely_divides, surely_less


class AffineIndex(NamedTuple):
    """An offset plus a sum of (expression, factor) terms, in the expressions' order."""

    terms: tuple[tuple[int, int], ...] = ()
    offset: int = 0

    def shifted(self, by: int) -> AffineIndex:
        return AffineIndex(self.terms, self.offset + by)


def weighted_sum(parts: Iterable[tuple[AffineIndex, int]], offset: int = 0) -> AffineIndex:
    factors: dict[int, int] = {}
    for part, weight in parts:
        offset += part.offset * weight
        for term, factor in part.terms:
            factors[term] = factors.get(term, 0) + factor * weight
    return AffineIndex(tuple(sorted(item for item in factors.items() if item[1])), offset)


class SplitAxis(Exception):  # noqa: N818
    """Asks to lower again with loop `axis` split in two, which makes an index affine."""

    def __init__(self, axis: int, inner: int) -> None:
        self.axis, self.inner = axis, inner


class ExpressionTable:
    """Hash-consed expressions, named by position, with their ranges. The loop variables come first.

    Until `generalise` has run, `attr` holds concrete sizes, and an "affine" has its `AffineIndex`.
    """

    def __init__(self, loops: Pattern, dtype: DType) -> None:
        self.loops, self.dtype = loops, dtype
        self.table: list[Expression] = []
        self._numbers: dict[Expression, int] = {}
        self._limits: dict[int, int] = {}
        self._aliases: dict[int, AffineIndex] = {}
        for axis, (size, _) in enumerate(loops):
            self.bounded(self.add("axis", dtype, (), axis), size)

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), attr: Any = None) -> int:
        expression = Expression(op, dtype, args, attr)
        if expression not in self._numbers:
            self._numbers[expression] = len(self.table)
            self.table.append(expression)
        return self._numbers[expression]

    def bounded(self, expression: int, size: int) -> AffineIndex:
        """Record that 0 <= expression < size, and return it as an index."""
        # Keep the loosest bound: a tighter one may hold only under a mask.
        self._limits[expression] = max(size - 1, self._limits.get(expression, 0))
        return AffineIndex(() if surely_less(size, 2) else ((expression, 1),))

    def assume_in_range(self, index: AffineIndex, size: int) -> AffineIndex:
        """`index`, with the range 0 <= index < size. Use it only under a mask that ensures that."""
        alias = self.add("alias", self.dtype, (), (index, size))
        self._aliases[alias] = self._resolved(index)
        return self.bounded(alias, size)

    def _resolved(self, index: AffineIndex) -> AffineIndex:
        if not self._aliases:
            return index
        parts = (
            (self._aliases.get(t, AffineIndex(((t, 1),))), factor) for t, factor in index.terms
        )
        return weighted_sum(parts, index.offset)

    def expression(self, index: AffineIndex) -> int:
        index = self._resolved(index)
        return self.add("affine", self.dtype, tuple(term for term, _ in index.terms), index)

    def position(self, per_row: bool) -> AffineIndex:
        """The row-major position of the current iteration, among all elements or among the rows."""
        terms, stride = [], 1
        for axis, (size, reduced) in reversed(list(enumerate(self.loops))):
            if size > 1 and not (per_row and reduced):
                terms.append((axis, stride))
                stride *= size
        return AffineIndex(tuple(reversed(terms)))

    def range(self, index: AffineIndex) -> tuple[int, int]:
        low = high = index.offset
        for term, factor in index.terms:
            reach = factor * self._limits[term]
            low, high = (low + reach, high) if factor < 0 else (low, high + reach)
        return low, high

    def is_within(self, index: AffineIndex, size: int) -> bool:
        """Whether 0 <= index < size is known to hold."""
        low, high = self.range(index)
        return surely_less(-1, low) and surely_less(high, size)

    def exact_divmod(self, index: AffineIndex, size: int) -> tuple[AffineIndex, AffineIndex] | None:
        """The quotient and remainder, if both are affine."""
        quotient, rest = self._divide_terms(index, size)
        if surely_less(self.range(rest)[1], size):
            return quotient, rest
        for term, factor in reversed(rest.terms):
            if term < len(self.loops) and surely_divides(abs(factor), size):
                inner, steps = size // abs(factor), self._limits[term] + 1
                if surely_divides(inner, steps) and surely_less(1, steps // inner):
                    raise SplitAxis(term, inner)
        return None

    def _divide_terms(self, index: AffineIndex, size: int) -> tuple[AffineIndex, AffineIndex]:
        """`index` as `quotient * size + rest`, where the minimum of `rest` is in [0, size)."""
        whole, others = [], []
        for term, factor in index.terms:
            if surely_divides(size, factor):
                whole.append((term, factor // size))
            else:
                others.append((term, factor))
        rest = AffineIndex(tuple(others), index.offset)
        carry = self.range(rest)[0] // size
        return AffineIndex(tuple(whole), carry), rest.shifted(-carry * size)

    def divmod(self, index: AffineIndex, size: int) -> tuple[AffineIndex, AffineIndex]:
        exact = self.exact_divmod(index, size)
        if exact:
            return exact
        whole, rest = self._divide_terms(index, size)
        dividend = (self.expression(rest),)
        extra = self.add("quotient", self.dtype, dividend, size)
        more = self.bounded(extra, self.range(rest)[1] // size + 1)
        remainder = self.bounded(self.add("modulo", self.dtype, dividend, size), size)
        return weighted_sum([(whole, 1), (more, 1)]), remainder

    def coordinates(self, position: AffineIndex, shape: Shape) -> list[AffineIndex]:
        """A row-major position, axis by axis."""
        outermost = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
        found = [AffineIndex()] * len(shape)
        for axis in range(len(shape) - 1, outermost - 1, -1):
            if axis == outermost:
                found[axis] = position
            elif shape[axis] > 1:
                position, found[axis] = self.divmod(position, shape[axis])
        return found

    def address(
        self, position: AffineIndex, shape: Shape, strides: Strides, offset: int = 0
    ) -> AffineIndex:
        """The offset under `strides` of the element at a row-major position of `shape`."""
        merged = merged_axes(shape, strides)
        coordinates = self.coordinates(position, tuple(size for size, _ in merged))
        return weighted_sum(zip(coordinates, (stride for _, stride in merged), strict=True), offset)
