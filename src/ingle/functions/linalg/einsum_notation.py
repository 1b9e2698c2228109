"""Reads `einsum`'s subscripts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_FIRST_UNNAMED = 0x100
"""The axes under an ellipsis get labels from here on, which no user can type."""


class Equation(NamedTuple):
    """A label for each axis of each operand and of the result."""

    terms: tuple[str, ...]
    result: str


def _pieces(term: str, subscripts: str) -> tuple[str, str, str]:
    found = _TERM.fullmatch(term)
    if found is None:
        raise ArgumentError(f"einsum: {term!r} in {subscripts!r} isn't letters and one '...'")
    return found[1], found[2] or "", found[3]


def _unnamed(count: int) -> str:
    return "".join(chr(_FIRST_UNNAMED + place) for place in reversed(range(count)))


def _labels(term: str, shape: Shape, subscripts: str) -> str:
    before, ellipsis, after = _pieces(term, subscripts)
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"einsum: {term!r} doesn't label the axes of shape {shape}")
    return before + _unnamed(spare) + after


def _result_labels(term: str | None, terms: Sequence[str], subscripts: str) -> str:
    uses = Counter("".join(terms))
    unnamed = _unnamed(sum(not label.isascii() for label in uses))
    if term is None:
        return unnamed + "".join(sorted(c for c in uses if c.isascii() and uses[c] == 1))
    before, ellipsis, after = _pieces(term, subscripts)
    named = before + after
    if len(set(named)) < len(named) or set(named) - set(uses):
        raise ArgumentError(
            f"einsum: each label of the result must occur once, and in an operand: {subscripts!r}"
        )
    if unnamed and not ellipsis:
        raise ArgumentError(f"einsum: the result needs a '...' too in {subscripts!r}")
    return before + unnamed + after


def _check_sizes(terms: Sequence[str], shapes: Sequence[Shape]) -> None:
    known: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if known.get(label, 1) == 1:
                known[label] = size
            if size != shape[term.index(label)] or size not in (1, known[label]):
                name = label if label.isascii() else "..."
                raise ShapeError(f"einsum: {name!r} has different sizes in shapes {shapes}")


def parse(subscripts: str, shapes: tuple[Shape, ...]) -> Equation:
    left, arrow, right = "".join(subscripts.split()).partition("->")
    written = left.split(",")
    if len(written) != len(shapes):
        raise ArgumentError(
            f"einsum: {subscripts!r} describes {len(written)} operands, but got {len(shapes)}"
        )
    terms = tuple(_labels(*pair, subscripts) for pair in zip(written, shapes, strict=True))
    _check_sizes(terms, shapes)
    return Equation(terms, _result_labels(right if arrow else None, terms, subscripts))
