"""Turns the queue of ops into messages. A batch that was sent before is sent as its number."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from threading import Thread
from typing import Any, TypeAlias

from ingle.backends.remote import blobs, messages
from ingle.backends.remote.messages import OLDER, Define, DefineUpdate, Forget, Message, Step
from ingle.core.dtypes import Array
from ingle.core.signals import Finalized

MAX_STEPS = 4096
_NO_ID = 2**63 - 1
_COLUMNS = [operator.itemgetter(column) for column in range(3)]


class RemoteObject(Finalized):
    """A program, a profile or an offer on the server, which is freed when this dies."""

    __slots__ = ("events", "id")

    def __init__(self, id: int, events: deque[Event]) -> None:
        self.id, self.events = id, events
        self.__del__ = functools.partial(events.append, [Forget(id)])


@dataclass(eq=False)
class RemoteProgram:
    """A call or a graph. The server gets its definition before its first use."""

    step: Step
    definition: Define | DefineUpdate | None = None
    constants: Sequence[Array] = ()
    base: RemoteProgram | None = None
    """The program that a `DefineUpdate` names."""
    consumed: Sequence[int] = ()
    """The operands whose ids its first results take over."""
    on_server: RemoteObject | None = None

    @property
    def is_update(self) -> bool:
        return bool(self.consumed or (type(self.definition) is Define and self.definition.replaces))


DROP = RemoteProgram((messages.DROP, 1, 0, 0))

Launch: TypeAlias = tuple[RemoteProgram, Sequence[int], Sequence[Any], Thread | None]
"""A program, the ids of its operands and then of its results, its numbers, and for an update, the
thread that made it."""

Event: TypeAlias = Launch | list[Message]
"""A list holds messages that must stay together."""


def only_drops(events: Iterable[Event]) -> bool:
    return all(event[0] is DROP for event in events)


def updaters(events: Iterable[Event]) -> set[Thread]:
    return {event[3] for event in events if type(event) is tuple and event[3]}


class Sequencer:
    def __init__(self, events: deque[Event]) -> None:
        self._events = events
        self._numbers: dict[tuple[tuple[Step, ...], tuple[int, ...]], int] = {}
        """Mirrors the server's table, which can only be cleared whole. So it isn't a `Cache`."""
        self._words = 0

    def translate(self, events: Iterable[Any]) -> Iterator[Message]:
        for kind, group in itertools.groupby(events, type):
            if kind is list:
                yield from itertools.chain.from_iterable(group)
            else:
                while launches := list(itertools.islice(group, MAX_STEPS)):
                    yield from self._run(launches)

    def _run(self, launches: list[Launch]) -> Iterator[Message]:
        """A hot path, so it works on whole columns and not launch by launch."""
        programs, id_lists, number_lists = (map(column, launches) for column in _COLUMNS)
        first = next((ids[each.step[1]] for each, ids, _, _ in launches if each.step[3]), _NO_ID)
        ids = list(itertools.chain.from_iterable(id_lists))
        steps = tuple([program.step for program in programs])
        key = steps, tuple([id - first if id >= first else OLDER for id in ids])
        number = self._numbers.get(key)
        if number is None:
            for program in dict.fromkeys(launch[0] for launch in launches):
                yield from self._define(program)
            sequence = messages.Sequence(len(self._numbers), list(steps), list(key[1]))
            if self._words + sequence.words > messages.MAX_SEQUENCE_WORDS:
                self._numbers, self._words, sequence.number = {}, 0, 0
            number = self._numbers[key] = sequence.number
            self._words += sequence.words
            yield sequence
        numbers = list(itertools.chain.from_iterable(number_lists))
        yield messages.Run(number, first, [id for id in ids if id < first], numbers)

    def _define(self, program: RemoteProgram) -> Iterator[Message]:
        if program.definition is None or (
            program.on_server and program.on_server.events is self._events
        ):
            return
        if program.base:
            yield from self._define(program.base)
        program.on_server = RemoteObject(program.definition.id, self._events)
        for array in program.constants:
            yield from blobs.split(array)
        yield program.definition
