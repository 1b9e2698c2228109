"""Runs a plan. A step that fails poisons its own results, and those that depend on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.layout import Layout
from ingle.core.errors import DeviceError
from ingle.core.ownership import other_holders_of_item
from ingle.core.signals import HeldSignals, reraise_if_signalled
from ingle.device.backend import Backend
from ingle.engine.deferred_errors import CheckMasks, DeferredErrors, PendingChecks
from ingle.engine.memory import Allocation, Memory, Storage
from ingle.engine.plan import Plan, Step
from ingle.engine.runtime import Runtime

Allocate: TypeAlias = Callable[[int], Storage]
Result: TypeAlias = tuple[Storage | None, Layout, PendingChecks]
_dependencies_of = operator.attrgetter("dependencies")


class Resources(NamedTuple):
    """The parts of a device that running a plan takes."""

    backend: Backend
    runtime: Runtime
    memory: Memory
    errors: DeferredErrors


class Execution:
    """One run of a plan. After Ctrl-C, calling `run` again resumes it."""

    _signals = HeldSignals()

    def __init__(
        self, resources: Resources, plan: Plan, slots: list[Any], check_masks: CheckMasks
    ) -> None:
        self.resources, self.plan, self.slots = resources, plan, slots
        self.check_masks = check_masks
        self.slots += plan.extra_slots
        self.update_checks: PendingChecks = ()
        """If one of these fails, the plan's updates keep the old values."""
        self._position = 0
        self._failed = 0
        """The bits of the steps that have failed."""
        self.first_failed: Step | None = None
        self._keeps_inputs = False
        """Set after a failure: cancelled updates need the old values, so none is freed."""
        self._overwriting = -1
        """The position of the last step that began to overwrite an operand. It can't be rerun."""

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
                if self._overwriting == self._position and not self._failed & self._step.bit:
                    raise DeviceError("an update in place was interrupted")
                self._run_steps(allocate)
            except Exception as error:
                reraise_if_signalled(error)
                self._fail(error)
        self.resources.errors.settle_if_due()

    @property
    def _step(self) -> Step:
        return self.plan.steps[self._position]

    def _run_steps(self, allocate: Allocate) -> None:
        backend, slots, failed = self.resources.backend, self.slots, self._failed
        is_timed, stats = bool(backend.kernel_log.windows), backend.stats
        client = self.resources.errors.caller.client
        for step in self.plan.steps[self._position :]:
            if self._signals.pending:
                self._signals.deliver()
            if not failed or self._is_still_needed(step, allocate):
                if client and client.has_left:
                    raise DeviceError("the client that asked for this has left")
                if step.base is None:
                    for slot, nbytes in step.writes:
                        if slot in step.reuses and self._can_overwrite(step.reuses[slot]):
                            slots[slot] = slots[step.reuses[slot]]
                            self._overwriting = self._position
                        else:
                            slots[slot] = allocate(nbytes)
                launch = step.launch
                if launch is None:
                    launch = step.launch = step.bind()
                # After compiling, so that Ctrl-C in a slow compile leaves the base intact.
                if step.base is not None:
                    self._prepare_update(step, step.base, allocate)
                buffers = step.pick_buffers(slots)
                if step.checked_sizes:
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
                for slot in step.frees:
                    slots[slot] = None

    def _is_still_needed(self, step: Step, allocate: Allocate) -> bool:
        """Whether any result is unpoisoned. If so, operands that were skipped get dummy memory."""
        if all(dependencies & self._failed for dependencies in step.dependencies):
            return False
        if missing := {slot for slot in step.reads if self.slots[slot] is None}:
            for slot, nbytes in (write for each in self.plan.steps for write in each.writes):
                if slot in missing:
                    self.slots[slot] = allocate(nbytes)
        return True

    def _prepare_update(self, step: Step, base: int, allocate: Allocate) -> None:
        """Give a scatter or slice write its base's memory if nothing else holds it, or a copy."""
        ((slot, nbytes),), slots = step.writes, self.slots
        if step.consumes_base and self._can_overwrite(base):
            slots[slot] = slots[base]
            if step.accumulates:
                self._overwriting = self._position
        else:
            slots[slot] = allocate(nbytes)
            self.resources.runtime.copy(slots[slot], slots[base], nbytes)
            self.resources.backend.stats.kernels_launched += 1

    def _can_overwrite(self, slot: int) -> bool:
        if self._keeps_inputs or type(self.slots[slot]) is not Allocation:
            return False
        return not other_holders_of_item(self.slots, slot)

    def _begin_checks(self, step: Step) -> list[Storage]:
        checks, flags = self.resources.errors.begin(step.checked_sizes)
        self.check_masks |= zip(zip(checks), step.check_bits, strict=True)
        return flags

    def _fail(self, error: Exception) -> None:
        self.check_masks[(self.resources.errors.fail(error),)] = self._step.bit
        self._failed |= self._step.bit
        self.first_failed = self.first_failed or self._step
        self._keeps_inputs = self.plan.updates is not None
        if self._overwriting == self._position:  # The operand is partly overwritten, so it is lost.
            for slot in (self._step.base, *self._step.reuses.values()):
                if slot is not None:
                    self.slots[slot] = None

    def results(self) -> Iterator[Result]:
        """Each output. One that failed has no storage. This also sets `update_checks`."""
        (_, _, memory, errors), outputs, updates = (
            self.resources,
            self.plan.outputs,
            self.plan.updates,
        )
        masks = [*map(_dependencies_of, outputs), updates.guard_mask if updates else 0]
        *pending, self.update_checks = errors.propagate(self.check_masks, masks)
        for (slot, offset, layout, dependencies), checks in zip(outputs, pending, strict=True):
            if dependencies & self._failed:
                yield None, layout, checks
            else:
                storage = memory.pool.allocate(0) if slot is None else self.slots[slot]
                yield storage.window(offset) if offset else storage, layout, checks
