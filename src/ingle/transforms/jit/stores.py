"""Numbers that a function stores in Python state, as `self.n += 1` and `optimizer.lr = x` do.

Such a variable is an input of the recording, and what is stored in it is an output.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ingle.core.symbolic.numbers import NUMBER_TYPES
from ingle.transforms.jit.guards import Guard, is_same
from ingle.transforms.jit.objects import inherited

_PLAIN_SETTERS = (object, types.ModuleType, types.SimpleNamespace)


class Variable(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], None]
    initial: Any
    """What it held before the watched call."""


def as_stores(guard: Guard) -> tuple[list[Variable], Guard] | None:
    """If only numbers have changed under a broken guard: those, and a guard on all the rest."""
    owner, *rest = guard.arguments or (None,)
    if guard.test == "items" and type(owner) is dict:
        return _in_items(guard, owner)
    if guard.test != "same" or not rest or not _are_numbers(guard.expected, _now(guard)):
        return None
    if guard.read is dict.get and type(owner) is dict:
        variable = _item(owner, rest[0], guard.expected)
    elif guard.read is getattr and _holds_itself(owner, rest[0]):
        write = functools.partial(object.__setattr__, owner, rest[0])
        variable = Variable(functools.partial(getattr, owner, rest[0]), write, guard.expected)
    else:
        return None
    kind = type(guard.expected)
    return [variable], guard._replace(read=_type_of, arguments=(variable.read,), expected=kind)


def _now(guard: Guard) -> Any:
    return guard.read(*guard.arguments) if guard.read in (getattr, dict.get) else None


def _are_numbers(*values: Any) -> bool:
    return NUMBER_TYPES.issuperset(map(type, values))


def _item(table: dict[Any, Any], key: Any, initial: Any) -> Variable:
    read, write = (functools.partial(f, table, key) for f in (dict.get, operator.setitem))
    return Variable(read, write, initial)


def _holds_itself(owner: Any, name: str) -> bool:
    """Whether the attribute is in the object's own memory, and not its class's or a thread's."""
    kind = type(owner)
    if kind is types.CellType or type(inherited(kind, name)) is types.MemberDescriptorType:
        return True
    getters = [inherited(each, "__getattribute__") for each in _PLAIN_SETTERS]
    is_plain = inherited(kind, "__getattribute__") in getters
    return is_plain and name in getattr(owner, "__dict__", ())


def _type_of(read: Callable[[], Any]) -> type:
    return type(read())


def _in_items(guard: Guard, table: dict[Any, Any]) -> tuple[list[Variable], Guard] | None:
    """The guard is on a dict's keys and values, in turn."""
    then, now = guard.expected, tuple(guard.read(*guard.arguments))
    if not len(then) == len(now) == 2 * len(table):
        return None
    changed = [i for i, pair in enumerate(zip(now, then, strict=True)) if not is_same(*pair)]
    if not all(i % 2 and _are_numbers(now[i], then[i]) for i in changed):
        return None
    earlier = guard.arguments[1] if guard.read is _items_with_types else frozenset()
    positions = frozenset(changed) | earlier
    expected = tuple(type(x) if i in changed else x for i, x in enumerate(then))
    others = guard._replace(read=_items_with_types, arguments=(table, positions), expected=expected)
    return [_item(table, then[i - 1], then[i]) for i in changed], others


def _items_with_types(table: dict[Any, Any], positions: frozenset[int]) -> Iterator[Any]:
    for position, each in enumerate(itertools.chain.from_iterable(table.items())):
        yield type(each) if position in positions else each
