"""A function's own globals and closure variables. If one changes, it is recorded again."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ingle.tensor.recording import observed

_MOST_ITEMS = 256
"""A longer list or dict is taken for data, and only its identity is watched."""


class _Identity:
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value


def _snapshot(value: Any, depth: int = 2) -> Any:
    """Equal to a later one if the same numbers, strings and objects are in the same places."""
    if type(value) in (int, float, str):
        return type(value), value
    if type(value) in (list, tuple, dict) and depth and len(value) <= _MOST_ITEMS:
        items = value.items() if type(value) is dict else enumerate(value)
        return [(key, _snapshot(item, depth - 1)) for key, item in items]
    return _Identity(value)


def _cell(cell: Any) -> Any:
    with contextlib.suppress(ValueError):  # It is still empty.
        return cell.cell_contents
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
        self._first, self._is_a_log = _snapshot(self._value), False
        observed(self._is_unchanged)

    def settle(self) -> None:
        """A list or dict that the function itself changes is a log, whose items don't matter."""
        self._is_a_log = _snapshot(self._value) != self._first

    def _is_unchanged(self) -> bool:
        now = self._variable()
        return now is self._value if self._is_a_log else bool(_snapshot(now) == self._first)
