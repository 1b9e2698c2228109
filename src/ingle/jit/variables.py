"""A function's own globals and closure variables. If one changes, it is recorded again."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

from ingle.tensor.recording import observed

_MOST_ITEMS = 256
"""A longer list or dict is taken for data, and only its identity is watched."""
_CONTAINERS, _PLAIN = (list, tuple, dict), (int, float, str)


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if type(container) is dict else tuple(container)


def _is_open(value: Any, depth: int) -> bool:
    return type(value) in _CONTAINERS and depth > 0 and len(value) <= _MOST_ITEMS


class _Snapshot:
    """Which numbers, strings and objects a value has, and where."""

    def __init__(self, value: Any, depth: int = 2) -> None:
        self._value, self._depth = value, depth
        self._items = _items(value) if _is_open(value, depth) else None
        self._parts = [_Snapshot(item, depth - 1) for item in self._items or ()]
        self._is_flat = all(part._items is None for part in self._parts)

    def matches(self, value: Any) -> bool:
        if type(value) is not type(self._value):
            return False
        if self._items is None:
            return value is self._value or (type(value) in _PLAIN and value == self._value)
        items = _items(value) if _is_open(value, self._depth) else None
        if items is None or len(items) != len(self._items):
            return False
        if self._is_flat and all(map(operator.is_, items, self._items)):
            return True
        return all(map(_Snapshot.matches, self._parts, items))


def _cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It is still empty.
        return None


def _global_names(code: Any) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return own.union(*(_global_names(each) for each in code.co_consts if inspect.iscode(each)))


def _outer_variables(function: Any) -> list[Callable[[], Any]]:
    """For each variable, what gives its value."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return []
    names = _global_names(function.__code__)
    return [
        *(functools.partial(_cell, cell) for cell in function.__closure__ or ()),
        *(functools.partial(function.__globals__.get, name) for name in names),
    ]


@contextlib.contextmanager
def watching(function: Any) -> Iterator[None]:
    """Within a recording: make it depend on the function's variables as they are on entry."""
    watched = [_Watched(variable) for variable in _outer_variables(function)]
    yield
    for each in watched:
        each.settle()


class _Watched:
    def __init__(self, variable: Callable[[], Any]) -> None:
        self._variable, self._value = variable, variable()
        self._first, self._is_a_log = _Snapshot(self._value), False
        observed(self._is_unchanged)

    def settle(self) -> None:
        """A list or dict that the function itself changes is a log, whose items don't matter."""
        self._is_a_log = not self._first.matches(self._value)

    def _is_unchanged(self) -> bool:
        now = self._variable()
        return now is self._value if self._is_a_log else self._first.matches(now)
