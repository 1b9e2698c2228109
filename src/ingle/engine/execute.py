"""Runs a plan. A step that fails spoils its own results, and those that depend on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.layout import Layout
from ingle.core.errors import DeviceError
from ingle.core.ownership import other_holders_of_item
from ingle.core.signals import HeldSignals, reraise_if_signalled
from ingle.device.backend import Backend
from ingle.engine.deferred_errors import DeferredErrors, PendingChecks
from ingle.engine.memory import Allocation, Memory, Storage
from ingle.engine.plan import Plan, Step
from ingle.engine.runtime import Runtime

Allocate: TypeAlias = Callable[[int], Storage]
Result: TypeAlias = tuple[Storage | None, Layout, PendingChecks]


class Resources(NamedTuple):
    """The parts of a device that running a plan takes."""

    backend: Backend
    runtime: Runtime
    memory: Memory
    checks: DeferredErrors


class Execution:
    """One run of a plan, which can go on after Ctrl-C has broken it off."""

    _signals = HeldSignals()

    def __init__(
        self, resources: Resources, plan: Plan, slots: list[Any], doubts: dict[PendingChecks, int]
    ) -> None:
        """`doubts` has a bit for each given slot that some unsettled checks hang over."""
        self.resources, self.plan, self.slots, self.doubts = resources, plan, slots, doubts
        self.slots += plan.extra_slots
        self._position = 0
        self._failed = 0
        self.first_failed: Step | None = None
        self._keeps_inputs = False
        """After a failure, the old values of updates may be needed again."""
        self._half_done = -1
        """The position of the last step that began in place, and can't be run again."""

    def run(self, allocate: Allocate) -> None:
        if self.plan.writes_in_place:
            self._signals = HeldSignals()
            with self._signals:
                self._run_to_the_end(allocate)
        else:
            self._run_to_the_end(allocate)

    def _run_to_the_end(self, allocate: Allocate) -> None:
        while self._position < len(self.plan.steps):
            try:
                if self._half_done == self._position and not self._failed & self._step.bit:
                    raise DeviceError("an update in place was interrupted")
                self._run_steps(allocate)
            except Exception as error:
                reraise_if_signalled(error)
                self._fail(error)
        self.resources.checks.settle_if_due()

    @property
    def _step(self) -> Step:
        return self.plan.steps[self._position]

    def _run_steps(self, allocate: Allocate) -> None:
        backend, slots, failed = self.resources.backend, self.slots, self._failed
        is_timed, stats = bool(backend.kernel_log.windows), backend.stats
        tenant = self.resources.checks.caller.tenant
        for step in self.plan.steps[self._position :]:
            if self._signals.pending:
                self._signals.deliver()
            if not failed or self._is_still_needed(step, allocate):
                if tenant and tenant.has_left:
                    raise DeviceError("the client that asked for this has left")
                if step.base is None:
                    for slot, nbytes in step.writes:
                        if slot in step.reuses and self._holds_alone(step.reuses[slot]):
                            slots[slot], self._half_done = slots[step.reuses[slot]], self._position
                        else:
                            slots[slot] = allocate(nbytes)
                launch = step.launch
                if launch is None:
                    launch = step.launch = step.bind()
                if step.base is not None:  # After compiling, so that Ctrl-C then spoils nothing.
                    self._claim(step, step.base, allocate)
                buffers = step.pick_buffers(slots)
                if step.checked:
                    buffers = [*buffers, *self._begin_checks(step)]
                if is_timed:
                    self.resources.runtime.timed(
                        backend, step.name, step.source(), launch, buffers, step.pick_scalars(slots)
                    )
                else:
                    launch(buffers, step.pick_scalars(slots))
                stats.kernels_launched += 1
                del buffers  # Its references would stop the next update from being in place.
            self._position += 1
            if not self._keeps_inputs:
                for slot in step.finished:
                    slots[slot] = None

    def _is_still_needed(self, step: Step, allocate: Allocate) -> bool:
        """Whether any result is unspoiled. If so, what was never computed gets stand-in memory."""
        if all(sources & self._failed for sources in step.sources):
            return False
        if missing := {slot for slot in step.reads if self.slots[slot] is None}:
            for slot, nbytes in (write for each in self.plan.steps for write in each.writes):
                if slot in missing:
                    self.slots[slot] = allocate(nbytes)
        return True

    def _claim(self, step: Step, base: int, allocate: Allocate) -> None:
        """Give an update its base's memory if nothing else can see that, or else a copy."""
        ((slot, nbytes),), slots = step.writes, self.slots
        is_last_use = base in step.finished and base not in step.reads
        if is_last_use and self._holds_alone(base):
            slots[slot] = slots[base]
            if step.accumulates:
                self._half_done = self._position
        else:
            slots[slot] = allocate(nbytes)
            self.resources.runtime.copy(slots[slot], slots[base], nbytes)
            self.resources.backend.stats.kernels_launched += 1

    def _holds_alone(self, slot: int) -> bool:
        is_alone = type(self.slots[slot]) is Allocation and not other_holders_of_item(
            self.slots, slot
        )
        return is_alone and not self._keeps_inputs

    def _begin_checks(self, step: Step) -> list[Storage]:
        checks, flags = self.resources.checks.begin(step.checked)
        self.doubts |= zip(zip(checks), step.check_bits, strict=True)
        return flags

    def _fail(self, error: Exception) -> None:
        self.doubts[(self.resources.checks.fail(error),)] = self._step.bit
        self._failed |= self._step.bit
        self.first_failed = self.first_failed or self._step
        self._keeps_inputs = self.plan.updates is not None
        if self._half_done == self._position:  # What it was writing over is neither old nor new.
            for slot in (self._step.base, *self._step.reuses.values()):
                if slot is not None:
                    self.slots[slot] = None

    def results(self) -> Iterator[Result]:
        """Each output. One that failed has no storage."""
        outputs = self.plan.outputs
        inherited = self.resources.checks.inherited(self.doubts, [out.sources for out in outputs])
        for (slot, offset, layout, sources), doubts in zip(outputs, inherited, strict=True):
            if sources & self._failed:
                yield None, layout, doubts
            else:
                storage = (
                    self.resources.memory.pool.allocate(0) if slot is None else self.slots[slot]
                )
                yield storage.window(offset) if offset else storage, layout, doubts
