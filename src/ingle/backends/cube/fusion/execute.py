"""Runs a plan. A step that fails spoils its own results, and those that depend on them."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.backend.base import Backend
from ingle.backends.cube.checks import Check, Checks
from ingle.backends.cube.fusion.plan import Output, Plan, Step
from ingle.backends.cube.layout import Layout
from ingle.backends.cube.memory import Allocation, Memory, Storage
from ingle.backends.cube.runtime import Runtime
from ingle.core.errors import DeviceError

Doubts: TypeAlias = tuple[Check, ...]
Allocate: TypeAlias = Callable[[int], Storage]


class Machine(NamedTuple):
    """The parts of a device that running a plan takes."""

    backend: Backend
    runtime: Runtime
    memory: Memory
    checks: Checks


class Execution:
    """One run of a plan, which can go on after Ctrl-C has broken it off."""

    def __init__(
        self, machine: Machine, plan: Plan, slots: list[Any], doubts: dict[Doubts, int]
    ) -> None:
        """`doubts` has a bit for each given slot that some unsettled checks hang over."""
        self.machine, self.plan, self.slots, self.doubts = machine, plan, slots, doubts
        self.slots += plan.extra_slots
        self._position = 0
        self._failed = 0

    def run(self, allocate: Allocate) -> None:
        self.machine.runtime.activate()
        while self._position < len(self.plan.steps):
            try:
                self._run_steps(allocate)
            except Exception as error:
                self._fail(error)
            except BaseException:
                if self.plan.steps[self._position].base is not None:  # It may be half done.
                    self._fail(DeviceError("an update in place was interrupted"))
                raise
        self.machine.checks.settle_if_free()

    def _run_steps(self, allocate: Allocate) -> None:
        backend, slots, failed = self.machine.backend, self.slots, self._failed
        is_timed, stats = bool(backend.kernel_log.windows), backend.stats
        for step in self.plan.steps[self._position :]:
            if not (failed and step.sources & failed):
                if step.base is None:
                    for slot, nbytes in step.writes:
                        slots[slot] = allocate(nbytes)
                else:
                    self._claim(step, step.base, allocate)
                launch = step.launch
                if launch is None:
                    launch = step.launch = step.bind()
                buffers = step.pick_buffers(slots)
                if step.checked:
                    buffers = [*buffers, *self._begin_checks(step)]
                if is_timed:
                    self.machine.runtime.timed(
                        backend, step.name, step.source(), launch, buffers, step.pick_scalars(slots)
                    )
                else:
                    launch(buffers, step.pick_scalars(slots))
                stats.kernels_launched += 1
                del buffers  # Its references would stop the next update from being in place.
            self._position += 1
            for slot in step.finished:
                slots[slot] = None

    def _claim(self, step: Step, base: int, allocate: Allocate) -> None:
        """Give an update its base's memory if nothing else can see that, or else a copy."""
        ((slot, nbytes),), slots = step.writes, self.slots
        is_last_use = base in step.finished and base not in step.reads
        if is_last_use and type(slots[base]) is Allocation and sys.getrefcount(slots[base]) == 2:
            slots[slot] = slots[base]
        else:
            slots[slot] = allocate(nbytes)
            self.machine.runtime.copy(slots[slot], slots[base], nbytes)
            self.machine.backend.stats.kernels_launched += 1

    def _begin_checks(self, step: Step) -> list[Storage]:
        checks, flags = self.machine.checks.begin(step.checked)
        self.doubts[tuple(checks)] = step.bit
        return flags

    def _fail(self, error: Exception) -> None:
        step = self.plan.steps[self._position]
        self.doubts[(self.machine.checks.fail(error),)] = step.bit
        self._failed |= step.bit

    def results(self) -> Iterator[tuple[Storage | None, Layout, Doubts]]:
        """Each output. One that failed has no storage."""
        outputs = self.plan.outputs
        for (slot, offset, layout, sources), doubts in zip(
            outputs, doubts_of(outputs, self.doubts), strict=True
        ):
            if sources & self._failed:
                yield None, layout, doubts
            else:
                storage = self.machine.memory.pool.allocate(0) if slot is None else self.slots[slot]
                yield storage.window(offset) if offset else storage, layout, doubts


def doubts_of(outputs: Sequence[Output], doubts: dict[Doubts, int]) -> list[Doubts]:
    """The unsettled checks that each output depends on. Equal ones are one tuple."""
    unsettled = [
        (remaining, mask)
        for checks, mask in doubts.items()
        if (remaining := [check for check in checks if not check.passed])
    ]
    if not unsettled:
        return [()] * len(outputs)

    @functools.cache
    def joined(hits: tuple[bool, ...]) -> Doubts:
        found = itertools.compress((checks for checks, _ in unsettled), hits)
        return tuple(dict.fromkeys(itertools.chain.from_iterable(found)))

    masks = [mask for _, mask in unsettled]
    return [joined(tuple([bool(mask & out.sources) for mask in masks])) for out in outputs]
