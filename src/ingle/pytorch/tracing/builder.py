"""Writing a program a step at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ingle.pytorch.program import DEVICE, Program, Step


class Slot:
    """Stands for a value of the program that is being built."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Pending(NamedTuple):
    op: str
    operands: tuple[Any, ...]
    """Slots and constants."""


class Builder:
    def __init__(self) -> None:
        self.device = Slot(DEVICE)
        self._steps: dict[Slot, _Pending] = {}
        self._checks: list[Slot] = []
        self._count = 1

    def input(self) -> Slot:
        self._count += 1
        return Slot(self._count)

    def step(self, op: str, *operands: Any) -> Slot:
        """Operands are slots, constants, and lists of either."""
        pending = _Pending(op, tuple(map(self._packed, operands)))
        self._steps[slot := self.input()] = pending
        return slot

    def check(self, op: str, *operands: Any) -> None:
        """A step that stays though nothing uses its result."""
        self._checks.append(self.step(op, *operands))

    def _packed(self, value: Any) -> Any:
        if not isinstance(value, list | tuple) or isinstance(value, Program):
            return value
        items = tuple(map(self._packed, value))
        is_constant = not any(isinstance(each, Slot) for each in items)
        return items if is_constant else self.step("python.tuple", *items)

    def finish(self, inputs: Sequence[Slot], outputs: Sequence[Any]) -> Program:
        """The program of the checks, and of the steps that the outputs need."""
        outputs = [self._packed(each) for each in outputs]
        return self._program(inputs, self._needed([*outputs, *self._checks]), outputs)

    def extract(self, inputs: Sequence[Slot], outputs: Sequence[Any]) -> tuple[Program, list[Slot]]:
        """The steps that lead from some values to others, and what else those steps read.

        The program takes the inputs, and then those other values.
        """
        reached, steps = {self.device, *inputs}, []
        for slot in self._needed(outputs):
            operands = _slots(self._steps[slot].operands)
            if slot not in reached and any(x in reached and x is not self.device for x in operands):
                reached.add(slot)
                steps.append(slot)
        read = [*(x for slot in steps for x in self._steps[slot].operands), *outputs]
        others = list(dict.fromkeys(x for x in _slots(read) if x not in reached))
        return self._program([*inputs, *others], steps, outputs), others

    def _needed(self, roots: Iterable[Any]) -> list[Slot]:
        needed = set(_slots(roots))
        for slot in reversed(self._steps):
            if slot in needed:
                needed.update(_slots(self._steps[slot].operands))
        return [slot for slot in self._steps if slot in needed]

    def _program(
        self, inputs: Sequence[Slot], steps: list[Slot], outputs: Sequence[Any]
    ) -> Program:
        numbers = {slot: number for number, slot in enumerate([self.device, *inputs, *steps])}
        # Keyed by their text, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        constants: dict[str, tuple[int, Any]] = {}

        def number(value: Any) -> int:
            if isinstance(value, Slot):
                return numbers[value]
            return constants.setdefault(repr(value), (-1 - len(constants), value))[0]

        pending = [self._steps[slot] for slot in steps]
        listed = tuple(Step(op, tuple(map(number, operands))) for op, operands in pending)
        results = tuple(map(number, outputs))
        values = tuple(value for _, value in reversed(constants.values()))
        return Program(len(inputs), values, listed, results)


def _slots(values: Iterable[Any]) -> list[Slot]:
    return [each for each in values if isinstance(each, Slot)]
