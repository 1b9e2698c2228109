"""Symbolic numbers inside tuples, lists and records."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ingle.core.symbolic.numbers import Symbolic, value_of

T = TypeVar("T")


def items_of(value: Any) -> Sequence[Any]:
    """A container's items. A class may list its constructor's arguments in `symbolic_fields`."""
    kind = type(value)
    if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return value  # type: ignore[no-any-return]
    return [getattr(value, name) for name in getattr(kind, "symbolic_fields", ())]


def symbols_in(value: Any) -> Iterator[Symbolic]:
    if type(value) is Symbolic:
        yield value
    elif type(value) is not int:
        for item in items_of(value):
            yield from symbols_in(item)


def mapped(value: T, function: Callable[[Symbolic], Any]) -> T:
    """The same structure, with `function`'s result in place of each symbolic number."""
    kind: Any = type(value)
    if kind is Symbolic:
        return function(value)  # type: ignore[arg-type, no-any-return]
    if kind is int or not (old := items_of(value)):
        return value
    new = [item if type(item) is int else mapped(item, function) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    return kind(new) if kind in (tuple, list) else kind(*new)  # type: ignore[no-any-return]


def example(value: T) -> T:
    """The structure for the numbers that are being traced. It adds no guard, so it is a sample."""
    return mapped(value, value_of)
