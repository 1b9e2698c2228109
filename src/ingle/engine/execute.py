"""Runs a plan. A step that fails poisons its own results, and those that depend on them."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.layout import Layout
from ingle.core.errors import DeviceError, OutOfMemoryError
from ingle.core.ownership import other_holders_of_item, other_holders_of_items
from ingle.core.signals import HeldSignals, reraise_if_signalled
from ingle.device.backend import Backend
from ingle.engine.deferred_errors import CheckMasks, DeferredErrors, PendingChecks, union
from ingle.engine.memory import Allocation, Memory, Pool, Storage
from ingle.engine.plan import Plan, Step
from ingle.engine.replay import Replay, may_replay
from ingle.engine.runtime import Runtime
from ingle.engine.static_memory import StaticMemory

Allocate: TypeAlias = Callable[..., Storage]
Result: TypeAlias = tuple[Storage | None, Layout, PendingChecks]
_dependencies_of = operator.attrgetter("dependencies")
_NOTHING_HELD = contextlib.nullcontext()
_ONLY_ALLOCATIONS = frozenset([Allocation])


class Resources(NamedTuple):
    """The parts of a device that running a plan takes."""

    backend: Backend
    runtime: Runtime
    memory: Memory
    errors: DeferredErrors
    static_memory: StaticMemory


class Execution:
    """One run of a plan. After Ctrl-C, calling `run` again resumes it."""

    _signals: HeldSignals | None = None
    """Held from the first step that overwrites an operand, which can't be run again."""

    def __init__(
        self, resources: Resources, plan: Plan, slots: list[Any], check_masks: CheckMasks
    ) -> None:
        self.resources, self.plan, self.slots = resources, plan, slots
        self.check_masks = check_masks
        self.slots += plan.extra_slots
        self.update_checks: PendingChecks = ()
        """If one of these fails, the plan's updates keep the old values."""
        self._pending: list[PendingChecks] | None = None
        """After a replay: each output's pending checks, and then `update_checks`."""
        self._position = 0
        self._failed = 0
        """The bits of the steps that have failed."""
        self.first_failed: Step | None = None
        self._keeps_inputs = False
        """Set after a failure: cancelled updates need the old values, so none is freed."""
        self._overwriting = -1
        """The position of the last step that began to overwrite an operand. It can't be rerun."""

    def run(self, pool: Pool) -> None:
        plan = self.plan
        if plan.runs >= plan.replays_from and not self._position and self._try_to_replay(pool):
            self.resources.errors.settle_if_due()
            return
        try:
            self._run_to_the_end(pool.allocate)
        finally:
            if signals := self._signals:
                self._signals = None
                signals.__exit__()

    def _start_to_overwrite(self) -> None:
        if not self._signals:
            self._signals = HeldSignals()
            self._signals.__enter__()
        self._overwriting = self._position

    def _try_to_replay(self, pool: Pool) -> bool:
        backend, _, _, errors, _ = self.resources
        if errors.caller.client and errors.caller.client.has_left:
            return False
        if backend.kernel_log.windows or not (replay := self._suitable_replay()):
            return False
        try:
            slots = replay.allocate(self.slots, pool)
        except OutOfMemoryError:
            return False
        with HeldSignals() if replay.overwritten else _NOTHING_HELD:
            flags, pending = replay.checks.begin(errors, self.check_masks)
            try:
                replay.launch(slots, flags)
            except Exception as error:
                reraise_if_signalled(error)
                self._fail_replay(replay, error)
            else:
                self.slots, self._pending, self._position = slots, pending, len(self.plan.steps)
        backend.stats.kernels_launched += len(self.plan.steps)
        return True

    def _suitable_replay(self) -> Replay | None:
        plan, runtime = self.plan, self.resources.runtime
        replay: Replay | None = plan.replay
        if replay and self._can_overwrite_all(replay):
            return replay
        # The program may hold an old value for one run only, so the replay isn't dropped at once.
        plan.misfits += 1
        if replay and plan.misfits < plan.replays_from:
            return None
        plan.replay, plan.misfits, plan.replays_from = None, 0, math.inf
        if None in plan.launches or not may_replay(plan, runtime):
            return None
        given = len(self.slots) - len(plan.extra_slots)
        replay = Replay(plan, runtime, given, {*filter(self._can_overwrite, range(given))})
        if replay.is_worthwhile:
            plan.replay, plan.replays_from = replay, plan.runs
        return plan.replay  # type: ignore[no-any-return]

    def _can_overwrite_all(self, replay: Replay) -> bool:
        are_whole = _ONLY_ALLOCATIONS.issuperset(map(type, replay.pick_overwritten(self.slots)))
        if are_whole and not other_holders_of_items(self.slots, replay.overwritten):
            return True
        return all(map(self._can_overwrite, replay.overwritten))

    def _fail_replay(self, replay: Replay, error: Exception) -> None:
        """There is no telling how far it got, so every step has failed."""
        steps = self.plan.steps
        self._failed = union(step.bit for step in steps)
        self.check_masks[(self.resources.errors.fail(error),)] = self._failed
        self.first_failed, self._position, self.plan.replay = steps[0], len(steps), None
        for slot in replay.overwritten:
            self.slots[slot] = None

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
        backend, plan, slots, failed = self.resources.backend, self.plan, self.slots, self._failed
        is_timed, stats = bool(backend.kernel_log.windows), backend.stats
        client, numbers, launches = self.resources.errors.caller.client, plan.numbers, plan.launches
        for step in plan.steps[self._position :]:
            if self._signals and self._signals.pending:
                self._signals.deliver()
            if not failed or self._is_still_needed(step, allocate):
                if client and client.has_left:
                    raise DeviceError("the client that asked for this has left")
                if step.base is None:
                    for slot, size in step.writes:
                        if slot in step.reuses and self._can_overwrite(step.reuses[slot]):
                            self._start_to_overwrite()
                            slots[slot] = slots[step.reuses[slot]]
                        elif slots[slot] is None:
                            nbytes = numbers[size]
                            slots[slot] = allocate(nbytes, step.slack, None, step.is_temporary)
                launch = launches[step.launcher] or plan.launch(step)
                # After compiling, so that Ctrl-C in a slow compile leaves the base intact.
                if step.base is not None:
                    self._prepare_update(step, step.base, allocate)
                buffers = step.pick_buffers(slots)
                if step.checked_sizes:
                    buffers = [*buffers, *self._begin_checks(step)]
                if is_timed:
                    self.resources.runtime.timed(
                        backend,
                        step.name,
                        plan.source(step),
                        launch,
                        buffers,
                        step.pick_scalars(slots),
                    )
                else:
                    launch(buffers, step.pick_scalars(slots))
                stats.kernels_launched += 1
                del buffers  # Its references would stop the next update from being in place.
            self._position += 1
            if not self._keeps_inputs:
                for old, slot in step.hands_on:
                    slots[slot] = slots[old]
                for slot in step.frees:
                    slots[slot] = None

    def _is_still_needed(self, step: Step, allocate: Allocate) -> bool:
        """Whether any result is unpoisoned. If so, operands that were skipped get dummy memory."""
        if all(dependencies & self._failed for dependencies in step.dependencies):
            return False
        if missing := {slot for slot in step.reads if self.slots[slot] is None}:
            for slot, size in (write for each in self.plan.steps for write in each.writes):
                if slot in missing:
                    self.slots[slot] = allocate(self.plan.numbers[size])
        return True

    def _prepare_update(self, step: Step, base: int, allocate: Allocate) -> None:
        """Give a scatter or slice write its base's memory if nothing else holds it, or a copy."""
        ((slot, size),), slots = step.writes, self.slots
        nbytes = self.plan.numbers[size]
        if step.consumes_base and self._can_overwrite(base):
            if step.accumulates:
                self._start_to_overwrite()
            slots[slot] = slots[base]
        else:
            slots[slot] = allocate(nbytes, step.slack)
            self.resources.runtime.copy(slots[slot], slots[base], nbytes)
            self.resources.backend.stats.kernels_launched += 1

    def _can_overwrite(self, slot: int) -> bool:
        if self._keeps_inputs or type(self.slots[slot]) is not Allocation:
            return False
        # A static plan's buffer may be written too: only the tensor that is in it sees its value.
        holders = other_holders_of_item(self.slots, slot)
        return not holders or (
            holders == 1 and self.resources.static_memory.holds(self.slots[slot])
        )

    def _begin_checks(self, step: Step) -> list[Storage]:
        sizes = [self.plan.numbers[size] for size in step.checked_sizes]
        checks, flags = self.resources.errors.begin(sizes)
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
        (_, _, memory, errors, _), plan = self.resources, self.plan
        if self._pending is None:
            guard = plan.updates.guard_mask if plan.updates else 0
            masks = [*map(_dependencies_of, plan.outputs), guard]
            self._pending = errors.propagate(self.check_masks, masks)
        *pending, self.update_checks = self._pending
        outputs = zip(plan.outputs, plan.offsets, plan.layouts, pending, strict=True)
        for (slot, dependencies), offset, layout, checks in outputs:
            if dependencies & self._failed:
                yield None, layout, checks
            else:
                storage = memory.pool.allocate(0) if slot is None else self.slots[slot]
                yield storage.window(offset) if offset else storage, layout, checks
