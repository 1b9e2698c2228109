"""Turns the queue of ops into messages. A run of ops that was sent before goes by its number."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ingle.backends.remote import blobs, messages
from ingle.backends.remote.messages import OLDER, Define, DefineUpdate, Forget, Message, Step
from ingle.core.dtypes import Array

MAX_STEPS = 4096
_NO_ID = 2**63 - 1
_COLUMNS = [operator.itemgetter(column) for column in range(3)]


@dataclass(eq=False)
class Program:
    """A call or a graph. The server gets its definition before its first use."""

    step: Step
    definition: Define | DefineUpdate | None = None
    constants: Sequence[Array] = ()
    base: Program | None = None
    """The program that a `DefineUpdate` names."""
    consumed: Sequence[int] = ()
    """The operands whose ids its first results take over."""


DROP = Program((messages.DROP, 1, 0, 0))

Use: TypeAlias = tuple[Program, Sequence[int], Sequence[Any]]
"""A program, the ids of its operands and then of its results, and its numbers."""

Event: TypeAlias = Use | list[Message]
"""A list holds messages that must stay together."""


def only_drops(events: Iterable[Event]) -> bool:
    return all(event[0] is DROP for event in events)


class Sequencer:
    def __init__(self, post: Callable[[Event], None]) -> None:
        self._post = post
        self._defined: weakref.WeakSet[Program] = weakref.WeakSet()
        self._numbers: dict[tuple[tuple[Step, ...], tuple[int, ...]], int] = {}
        self._words = 0

    def translate(self, events: Iterable[Any]) -> Iterator[Message]:
        for kind, group in itertools.groupby(events, type):
            if kind is list:
                yield from itertools.chain.from_iterable(group)
            else:
                while uses := list(itertools.islice(group, MAX_STEPS)):
                    yield from self._run(uses)

    def _run(self, uses: list[Use]) -> Iterator[Message]:
        """This is paid for every op, so it works on whole columns."""
        programs, id_lists, number_lists = (map(column, uses) for column in _COLUMNS)
        first = next((ids[each.step[1]] for each, ids, _ in uses if each.step[3]), _NO_ID)
        ids = list(itertools.chain.from_iterable(id_lists))
        steps = tuple([program.step for program in programs])
        key = steps, tuple([id - first if id >= first else OLDER for id in ids])
        number = self._numbers.get(key)
        if number is None:
            for program in dict.fromkeys(use[0] for use in uses):
                yield from self._define(program)
            sequence = messages.Sequence(len(self._numbers), list(steps), list(key[1]))
            if self._words + sequence.words > messages.MAX_SEQUENCE_WORDS:
                self._numbers, self._words, sequence.number = {}, 0, 0
            number = self._numbers[key] = sequence.number
            self._words += sequence.words
            yield sequence
        numbers = list(itertools.chain.from_iterable(number_lists))
        yield messages.Run(number, first, [id for id in ids if id < first], numbers)

    def _define(self, program: Program) -> Iterator[Message]:
        if program.definition is None or program in self._defined:
            return
        if program.base:
            yield from self._define(program.base)
        self._defined.add(program)
        weakref.finalize(program, self._post, [Forget(program.definition.id)])
        for array in program.constants:
            yield from blobs.split(array)
        yield program.definition
