"""Finding the modules and tensors among a module's attributes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ingle.core.errors import ArgumentTypeError
from ingle.core.host_state import unwatched
from ingle.nn.parameters import is_weight
from ingle.tensor.tensor import Tensor

_CONTAINERS = (list, tuple, dict, deque, set, frozenset)


class Member:
    """The base of `Module`, which imports this file."""


@unwatched
def members_in(module: Member) -> list[tuple[str, Any]]:
    return [member for name, value in vars(module).items() for member in found_in(name, value)]


def may_hold_members(value: Any) -> bool:
    is_empty = isinstance(value, list | dict | deque) and not value
    return is_empty or next(found_in("", value), None) is not None


def found_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    return ((name, each) for name, each, is_named in _search(name, value, ()) if is_named)


def _search(name: str, value: Any, above: tuple[int, ...]) -> Iterator[tuple[str, Any, bool]]:
    """Each member, and whether its name would be the same in another run.

    A container that holds itself isn't entered again.
    """
    if isinstance(value, Member | Tensor):
        yield name, value, True
    elif isinstance(value, _CONTAINERS) and id(value) not in above:
        above = (*above, id(value))
        is_set = isinstance(value, set | frozenset)
        only_weights = is_set or isinstance(value, deque)  # Their other tensors are just data.
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            for path, each, is_named in _search(name if is_set else f"{name}.{key}", item, above):
                if not only_weights or isinstance(each, Member) or is_weight(each):
                    yield path, each, is_named and not is_set


@unwatched
def check_sets(modules: Sequence[tuple[str, Any]]) -> None:
    """Refuse weights that only a set holds. It has no order, and so gives them no names."""
    found = [
        (f"{path}.{name}".lstrip("."), each, is_named)
        for path, module in modules
        for attribute, value in vars(module).items()
        if isinstance(value, _CONTAINERS)
        for name, each, is_named in _search(attribute, value, ())
        if not is_named
    ]
    if not found:
        return
    named = {id(x) for _, module in modules for _, x in members_in(module)}
    for name, each, _ in found:
        held = [each] if isinstance(each, Tensor) else _tensors_below(each, set())
        if not named.issuperset(map(id, held)):
            raise ArgumentTypeError(
                f"{type(modules[0][1]).__name__}: {name} is a set that holds a "
                f"{type(each).__name__}. A set has no order, so those weights have no names to be "
                "trained and saved under; use a list or a dict"
            )


def _tensors_below(module: Member, seen: set[int]) -> Iterator[Tensor]:
    seen.add(id(module))
    for _, each in members_in(module):
        if isinstance(each, Tensor):
            yield each
        elif id(each) not in seen:
            yield from _tensors_below(each, seen)
