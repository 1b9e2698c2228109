"""A translated graph, as plain data, and the function that runs it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingle.core.errors import UnsupportedError
from ingle.core.files import brief
from ingle.device.device import Device
from ingle.pytorch.aten import TABLE

DEVICE = 0
"""The slot of the device on which new tensors are made."""


class Step(NamedTuple):
    op: str
    operands: tuple[int, ...]


class Program(NamedTuple):
    """Values have numbered slots: the device, the inputs, and then each step's result.

    A negative slot counts back from the end of the constants.
    """

    inputs: int
    constants: tuple[Any, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def ops(self) -> set[str]:
        """The names of its ops, and of those in its branches and loops."""
        inner = (each.ops() for each in self.constants if isinstance(each, Program))
        return {step.op for step in self.steps}.union(*inner)


def check_supported(caller: str, *programs: Program) -> None:
    missing = sorted({op for program in programs for op in program.ops()} - TABLE.keys())
    if missing:
        names = ", ".join(brief(name, 100) for name in missing)
        raise UnsupportedError(f"{caller}: the model uses ops that Ingle doesn't have: {names}")


def _getter(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1 or None) if slots else slice(0))


class Runner:
    """A program whose ops have been looked up, so that a call only passes values between them."""

    def __init__(self, program: Program) -> None:
        first = 1 + program.inputs
        last_use = {slot: slot for slot in range(first, first + len(program.steps))}
        for slot, step in enumerate(program.steps, first):
            if not all(-len(program.constants) <= each < slot for each in step.operands):
                raise ValueError(f"{step.op} reads a value that doesn't exist yet")
            last_use.update((each, slot) for each in step.operands if each >= first)
        for slot in program.outputs:
            last_use.pop(slot, None)
        # A compiled device stores every result that is still held, so each is dropped early.
        dropped: list[list[int]] = [[] for _ in program.steps]
        for slot, user in last_use.items():
            dropped[user - first].append(slot)
        self._steps = [
            (slot, TABLE[step.op], _getter(step.operands), dropped[slot - first])
            for slot, step in enumerate(program.steps, first)
        ]
        constants = [Runner(x) if isinstance(x, Program) else x for x in program.constants]
        self._blank = [None] * len(program.steps) + constants
        self._outputs = _getter(program.outputs)

    def __call__(self, device: Device, *inputs: Any) -> Sequence[Any]:
        values = [device, *inputs, *self._blank]
        for slot, function, operands, dropped in self._steps:
            values[slot] = function(*operands(values))
            for each in dropped:
                values[each] = None
        return self._outputs(values)
