"""Checks that Python state is as it was. Every replay pays for them, so they get compiled."""

from __future__ import annotations

import collections
import operator
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ingle.core.signals import reraise_if_signalled
from ingle.tensor.types import TensorType
from ingle.transforms.jit.objects import ABSENT, is_atom
from ingle.transforms.jit.report import Place, Reason

Test = Literal["same", "equal", "items"]


class Guard(NamedTuple):
    """`read(*arguments)` must be `expected`, or equal it, or yield the very same items."""

    test: Test
    read: Callable[..., Any]
    arguments: tuple[Any, ...]
    expected: Any
    subject: str
    place: Place

    def holds(self) -> bool:
        try:
            now = self.read(*self.arguments)
            if self.test == "items":
                return is_same(tuple(now), self.expected)
            return (
                bool(now == self.expected) if self.test == "equal" else is_same(now, self.expected)
            )
        except Exception as error:
            reraise_if_signalled(error)
            return False

    @property
    def is_on_an_object(self) -> bool:
        """If so, once that is replaced, the guard is all that keeps it alive."""
        return self.test != "equal" and not _is_constant(self.expected)

    def explain(self, verb: str) -> Reason:
        values = ""
        if self.read in (getattr, dict.get) and self.test == "same":
            try:
                now = _shown(self.read(*self.arguments))
            except ValueError:  # A closure's variable has been deleted, leaving its cell empty.
                now = _shown(ABSENT)
            then = _shown(self.expected)
            values = f", from {then} to {'another' if now == then else now}"
        return Reason(self.place, f"{self.subject} {verb}", values)

    def restore(self) -> None:
        """Put back what was expected, where that is a variable or a container's items."""
        owner: Any = self.arguments[0] if self.arguments else None
        if self.read is getattr and self.test == "same":
            if self.expected is ABSENT:
                delattr(owner, self.arguments[1])
            else:
                setattr(owner, self.arguments[1], self.expected)
        elif self.read is dict.get:
            if self.expected is ABSENT:
                del owner[self.arguments[1]]
            else:
                owner[self.arguments[1]] = self.expected
        elif self.test == "items" and isinstance(owner, dict):
            keys_and_values = iter(self.expected)
            owner.clear()
            owner.update(zip(keys_and_values, keys_and_values, strict=True))
        elif self.test == "items" and isinstance(owner, list | set | collections.deque):
            owner.clear()
            (owner.update if isinstance(owner, set) else owner.extend)(self.expected)


def _shown(value: Any) -> str:
    """It runs none of the program's code, and reads no tensor."""
    if isinstance(value, TensorType):
        tracked = "tracked " if value.tracked else ""
        return f"{tracked}{value.dtype} {value.shape} on {value.device}"
    if value is ABSENT:
        return "nothing"
    return reprlib.repr(value) if _is_constant(value) else f"a {type(value).__name__}"


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else is_atom(value)


def is_same(now: Any, then: Any) -> bool:
    """Whether a program couldn't tell them apart: 1 isn't 1.0, and 0.0 isn't -0.0."""
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if type(now) is tuple:
        return len(now) == len(then) and all(map(is_same, now, then))
    if isinstance(now, int | str | bytes):
        return is_atom(now) and bool(now == then)
    return is_atom(now) and repr(now) == repr(then)


class Guards:
    """A set of guards. The first on any place counts, since it saw the state on entry."""

    def __init__(self, guards: Iterable[tuple[Hashable, Guard]] = ()) -> None:
        self._by_key = dict(guards)
        self._compiled: Callable[[], Guard | None] | None = None
        self._suspect: Guard | None = None
        """The last that was found broken. State that changes once tends to change again."""

    def __len__(self) -> int:
        return len(self._by_key)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._by_key

    def add(self, key: Hashable, guard: Guard) -> None:
        self._by_key.setdefault(key, guard)
        self._compiled = None

    def __iter__(self) -> Iterator[Guard]:
        return iter(self._by_key.values())

    def replace(self, old: Guard, new: Guard) -> None:
        self._by_key[next(key for key, each in self._by_key.items() if each is old)] = new
        self._compiled = self._suspect = None

    def since(self, count: int) -> Guards:
        return Guards(list(self._by_key.items())[count:])

    def compile(self) -> None:
        self._compiled = self._compiled or _compiled(self._by_key.values())

    def broken(self) -> Iterator[Guard]:
        return (guard for guard in self._by_key.values() if not guard.holds())

    def first_broken(self) -> Guard | None:
        if self._suspect and not self._suspect.holds():
            return self._suspect
        try:
            self._suspect = self._compiled() if self._compiled else next(self.broken(), None)
        except Exception as error:  # Such as an attribute that has been deleted.
            reraise_if_signalled(error)
            self._suspect = next(self.broken(), None)
        return self._suspect


def _compiled(guards: Iterable[Guard]) -> Callable[[], Guard | None]:
    """A function that gives a broken guard, with a loop for each kind of object that is guarded.

    A model's layers are guarded alike, and Python specialises each loop's reads for their class.
    The source holds only made-up names, and the attributes' own are put in afterwards.
    """
    by_owner: dict[int, list[Guard]] = {}
    for guard in guards:
        by_owner.setdefault(id(_owner_of(guard)), []).append(guard)
    attributes: dict[str, str] = {}
    loops: dict[tuple[type, str], list[tuple[Any, ...]]] = {}
    for own in by_owner.values():
        for first in range(0, len(own), _MOST_IN_A_ROW):
            test, row = _row(own[first : first + _MOST_IN_A_ROW], attributes)
            loops.setdefault((type(row[0]), test), []).append(row)

    def among(owner: Any) -> Guard | None:
        return next((guard for guard in by_owner[id(owner)] if not guard.holds()), None)

    values: dict[str, Any] = {"__name__": __name__, "is_not": operator.is_not, "among": among}
    lines = ["def first_broken():"]
    for number, ((_, test), rows) in enumerate(loops.items()):
        lines += _loop(number, test, rows, values)
    exec("\n".join([*lines, " return None"]), values)
    function, real = values.pop("first_broken"), {ours: own for own, ours in attributes.items()}
    names = tuple(real.get(each, each) for each in function.__code__.co_names)
    function.__code__ = function.__code__.replace(co_names=names)
    return function  # type: ignore[no-any-return]


def _loop(number: int, test: str, rows: list[tuple[Any, ...]], values: dict[str, Any]) -> list[str]:
    """The lines that test some rows. What all of them share is unpacked once, ahead of the loop."""
    shared, varying = {}, {}
    for position, column in enumerate(zip(*rows, strict=True)):
        if all(each is column[0] for each in column):
            shared[f"v{position}"] = column[0]
        else:
            varying[f"v{position}"] = column
    values[f"shared{number}"] = [*shared.values()]
    values[f"rows{number}"] = [*zip(*varying.values(), strict=True)]
    check = f"if ({test}) and (found := among(v0)): return found"
    loop = [f" for [{', '.join(varying)}] in rows{number}:", f"  {check}"]
    return [f" [{', '.join(shared)}] = shared{number}", *(loop if varying else [f" {check}"])]


def _row(guards: Sequence[Guard], attributes: dict[str, str]) -> tuple[str, tuple[Any, ...]]:
    """A test that one object's guards may be broken, and the values of its `v0`, `v1` and so on."""
    row = [_owner_of(guards[0])]

    def name(value: Any) -> str:
        row.append(value)
        return f"v{len(row) - 1}"

    tests = []
    for test, read, arguments, expected, _, _ in guards:
        if read is getattr and expected is not ABSENT:
            now = f"v0.{attributes.setdefault(arguments[1], f'a{len(attributes)}')}"
        else:
            given = ["v0", *map(name, arguments[1:])] if arguments else []
            now = f"{'type' if read is type else name(read)}({', '.join(given)})"
        tests.append(_DIFFERS[test].format(now, name(expected)))
    return " or ".join(tests), tuple(row)


def _owner_of(guard: Guard) -> Any:
    return guard.arguments[0] if guard.arguments else None


_MOST_IN_A_ROW = 32
_DIFFERS = {"same": "{} is not {}", "equal": "{} != {}", "items": "any(map(is_not, {}, {}))"}
"""A guard on a container's items comes with one on its length."""
