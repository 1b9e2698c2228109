"""Lets neighbouring kernels that share no written memory run at once, as an optimizer's can."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.engine.plan import Step
from ingle.engine.runtime import Launch, Runtime

_Range: TypeAlias = tuple[int, int]

_MOST_AT_ONCE = 16


class Overlap:
    """The memory of the kernels since the last one that waited for all before it."""

    def __init__(self, runtime: Runtime, sizes: Mapping[int, int]) -> None:
        """A slot with no size is an input, which only its own address can write over."""
        self._runtime, self._sizes = runtime, sizes
        self._running: list[tuple[list[_Range], list[_Range]]] = []

    def clear(self) -> None:
        self._running.clear()

    def add(self, launch: Launch, step: Step, slots: Sequence[Any]) -> Launch:
        """What to launch for the next step."""
        beside = self._runtime.overlapping(launch)
        if beside is None:
            self.clear()
            return launch
        reads, writes = (
            [(slots[i].address, slots[i].address + self._sizes.get(i, 1)) for i in each]
            for each in (step.reads, [slot for slot, _ in step.writes])
        )
        if len(self._running) == _MOST_AT_ONCE or any(
            _meet(writes, [*read, *written]) or _meet(reads, written)
            for read, written in self._running
        ):
            self.clear()
        self._running.append((reads, writes))
        return beside if len(self._running) > 1 else launch


def _meet(some: Iterable[_Range], others: Sequence[_Range]) -> bool:
    return any(start < high and low < end for start, end in some for low, high in others)
