"""Turns the queue of ops into messages. A run of ops that was sent before goes by its number."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ingle.backends.remote import blobs, messages
from ingle.backends.remote.messages import DROP, NEXT_ARGUMENT, Define, Forget, Message, Step
from ingle.core.dtypes import Array

MAX_STEPS = 4096


@dataclass(eq=False)
class Program:
    """A call or a graph. The server gets its definition before its first use."""

    definition: Define
    constants: list[Array]
    scalars: tuple[bool, ...]
    """Which operands are numbers."""


Use: TypeAlias = tuple[Program, list[Any], tuple[int, ...]]
"""A program, with an id or a number for each operand, and an id for each result."""

Event: TypeAlias = Use | int | list[Message]
"""An op, the id of a tensor that was dropped, or messages that must stay together."""


class Sequencer:
    def __init__(self, post: Callable[[Event], None]) -> None:
        self._post = post
        self._defined: weakref.WeakSet[Program] = weakref.WeakSet()
        self._numbers: dict[tuple[Step, ...], int] = {}
        self._words = 0

    def translate(self, events: Iterable[Event]) -> Iterator[Message]:
        run: list[Use | int] = []
        for event in events:
            if isinstance(event, list):
                yield from self._finish(run)
                yield from event
                continue
            if isinstance(event, tuple) and event[0] not in self._defined:
                yield from self._define(event[0])
            run.append(event)
            if len(run) == MAX_STEPS:
                yield from self._finish(run)
        yield from self._finish(run)

    def _define(self, program: Program) -> Iterator[Message]:
        self._defined.add(program)
        weakref.finalize(program, self._post, [Forget(program.definition.id)])
        for array in program.constants:
            yield from blobs.split(array)
        yield program.definition

    def _finish(self, run: list[Use | int]) -> Iterator[Message]:
        if not run:
            return
        first = next((event[2][0] for event in run if isinstance(event, tuple) and event[2]), 0)
        steps, arguments = _relative(run, first)
        run.clear()
        number = self._numbers.get(steps)
        if number is None:
            words = messages.words(steps)
            if self._words + words > messages.MAX_SEQUENCE_WORDS:
                self._numbers, self._words = {}, 0
            number = self._numbers[steps] = len(self._numbers)
            self._words += words
            yield messages.Sequence(number, steps)
        yield messages.Run(number, first, arguments)


def _relative(run: list[Use | int], first: int) -> tuple[tuple[Step, ...], list[Any]]:
    """The part of a run that is the same each time, and the part that varies."""
    steps: list[Step] = []
    arguments: list[Any] = []
    made: set[int] = set()
    for event in run:
        if isinstance(event, int):
            if event in made and event >= first:
                steps.append((DROP, (event - first,), ()))
            else:
                steps.append((DROP, (NEXT_ARGUMENT,), ()))
                arguments.append(event)
            continue
        program, operands, results = event
        places = []
        for operand, scalar in zip(operands, program.scalars, strict=True):
            if not scalar and operand in made and operand >= first:
                places.append(operand - first)
            else:
                places.append(NEXT_ARGUMENT)
                arguments.append(operand)
        made.update(results)
        steps.append((program.definition.id, tuple(places), tuple([n - first for n in results])))
    return tuple(steps), arguments
