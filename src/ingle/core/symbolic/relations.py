"""Chooses the symbols for a trace, from the sizes that the same work has come with so far.

A number that hasn't changed stays a constant, so kernels keep what they gain from it. One that
has followed another, as `8 * n` or `n - 1` does, is an expression of it. These are guesses, which
each run checks; one that fails adds an observation, and the next guess is better.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ingle.core.symbolic.numbers import Trace

_History: TypeAlias = tuple[Any, ...]
"""One number's value in each observation."""

_MOST_CANDIDATES = 64
_MOST_COMBINED = 5


def symbolic_sizes(trace: Trace, observations: Sequence[Any]) -> Any:
    """The last of some nested tuples, with symbols for the numbers that differ among them."""
    histories = list(zip(*map(_flattened, observations), strict=True))
    found: dict[_History, Any] = {}
    inputs: dict[_History, Any] = {}
    varying = [each for each in dict.fromkeys(histories) if _is_free(each)]
    for history in sorted(varying, key=lambda each: abs(each[-1])):
        if type(value := history[-1]) is float:
            found[history] = trace.input(value)
        elif (derived := _derived(history, found, inputs)) is not None:
            found[history] = derived
        else:
            found[history] = inputs[history] = trace.input(value, 0 if value > 0 else None)
    return _refilled(observations[-1], (found.get(each, each[-1]) for each in histories))


def _is_free(history: _History) -> bool:
    """Sizes of 0 and 1 broadcast and reduce in their own ways, so they stay constants."""
    kinds = set(map(type, history))
    return len(set(history)) > 1 and (kinds == {float} or (kinds == {int} and abs(history[-1]) > 1))


def _derived(history: _History, found: dict[_History, Any], inputs: dict[_History, Any]) -> Any:
    latest = itertools.islice(reversed(found.items()), _MOST_CANDIDATES)
    for other, symbol in latest:
        if type(other[-1]) is int and (line := _line(other, history)):
            return symbol * line[0] + line[1]
    few = list(inputs)[:_MOST_COMBINED]
    for combine, parts in _combinations(few):
        if line := _line(tuple(functools.reduce(combine, x) for x in zip(*parts)), history):  # noqa: B905
            return functools.reduce(combine, map(inputs.__getitem__, parts)) * line[0] + line[1]
    return None


def _combinations(few: list[_History]) -> Iterator[tuple[Callable[..., Any], Sequence[_History]]]:
    for count in (2, 3):
        for parts in itertools.combinations_with_replacement(few, count):
            yield operator.mul, parts
    for parts in itertools.combinations(few, 2):
        yield from ((operator.add, parts), (operator.sub, parts))


def _line(xs: _History, ys: _History) -> tuple[int, int] | None:
    """The integers for which `y == x * scale + offset` throughout."""
    points = set(zip(xs, ys, strict=True))
    (x0, y0), (x1, y1) = min(points), max(points)
    if x0 == x1:
        return None
    scale = (y1 - y0) // (x1 - x0)
    offset = y0 - x0 * scale
    is_telling = len(points) > 2 or abs(scale) == 1 or not offset  # Any two points lie on a line.
    fits = all(y == x * scale + offset for x, y in points)
    return (scale, offset) if is_telling and fits else None


def _flattened(sizes: Any) -> Iterator[Any]:
    for each in sizes:
        yield from _flattened(each) if type(each) is tuple else (each,)


def _refilled(sizes: Any, values: Iterator[Any]) -> Any:
    return tuple([_refilled(x, values) if type(x) is tuple else next(values) for x in sizes])
