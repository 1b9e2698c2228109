"""Replays a plan that the queue keeps flushing, with no decorator.

A replay puts the temporaries in one block, computes each update over the value that it replaces,
and asks the pool for the blocks that it had before. So most steps soon get the same addresses and
scalars again, and each stretch of those is recorded as one GPU graph or native list. A kernel whose
arguments do change, such as an optimizer's, is patched in the graph, or else launched by itself.
"""

from __future__ import annotations

import functools
import itertools
import marshal
import operator
from collections.abc import Callable, Container
from typing import Any, TypeAlias

from ingle.engine.deferred_errors import MOST_FLAGS
from ingle.engine.memory import Pool, Storage
from ingle.engine.memory_planner import place_replay
from ingle.engine.plan import Plan, Step, picker
from ingle.engine.run_checks import RunChecks
from ingle.engine.runtime import Launch, Runtime

_FEWEST_STEPS = 6
_FEWEST_RECORDED = 3
_MOST_BYTES = 64 << 20
"""A replay allocates all its memory at the start, so it is only for plans that need little."""
_LAUNCHES_OF_BYTES = 4
"""A step that writes more than this many launches could copy gains nothing from a replay."""
_SHORTEST_WATCH, _LONGEST_WATCH = 1, 1024
_RUNS_TO_REPAY = 128

_address_of = operator.attrgetter("address")
_Work: TypeAlias = Callable[[list[Any]], None]
"""Launches some steps on a run's slots."""


def may_replay(plan: Plan, runtime: Runtime) -> bool:
    checks = sum(len(step.checked_sizes) for step in plan.steps)
    can_record = runtime.can_record and all(step.can_record for step in plan.steps)
    return can_record and len(plan.steps) >= _FEWEST_STEPS and checks <= MOST_FLAGS


class Replay:
    """Its slots are the plan's, then the arena, then the index checks' first flag."""

    def __init__(self, plan: Plan, runtime: Runtime, given: int, spare: Container[int]) -> None:
        """Nothing else holds the `spare` inputs, so they may be written over."""
        self.checks = RunChecks(plan)
        self._offsets, arena_bytes, self._owners, sizes = place_replay(plan, spare)
        self._given, self._arena = given, given + len(plan.extra_slots)
        self._allocated = [(self._arena, arena_bytes), *sizes.items()]
        self._slack = min(max(step.slack for step in plan.steps), 2)
        most = min(_MOST_BYTES, len(plan.steps) * _LAUNCHES_OF_BYTES * runtime.launch_bytes)
        self.is_worthwhile = sum(nbytes for _, nbytes in self._allocated) <= most
        self.overwritten = sorted({slot for slot in self._owners.values() if slot < given})
        self.pick_overwritten = picker(self.overwritten)
        self._aliases = [pair for pair in self._owners.items() if pair[1] not in self._offsets]
        self._extra_slots = [*plan.extra_slots, None, None]
        self._arena_address = 0
        scalars = {slot for step in plan.steps for slot in step.scalars if slot < given}
        uses = [
            self._slots_behind(step) | scalars.intersection(step.scalars) for step in plan.steps
        ]
        steps = _Steps(plan, runtime, self.checks)
        # A value that isn't updated in place moves between two blocks, so runs alternate.
        self._phases = [_Phase(steps, uses, scalars, len(self._allocated)) for _ in range(2)]

    def _slots_behind(self, step: Step) -> set[int]:
        """Those whose addresses decide a step's."""
        buffers = [*step.reads, *(slot for slot, _ in step.writes)]
        buffers += () if step.base is None else (step.base,)
        owners = (self._owners.get(slot, slot) for slot in buffers)
        found = {self._arena if slot in self._offsets else slot for slot in owners}
        return found | {self._arena + 1} if step.checked_sizes else found

    def allocate(self, slots: list[Any], pool: Pool) -> list[Any]:
        """A run's slots, given the queue's. It launches nothing, so it is safe to fail."""
        self._phases.reverse()
        slots, addresses = slots[: self._given] + self._extra_slots, self._phases[0].addresses
        for position, (slot, nbytes) in enumerate(self._allocated):
            storage = slots[slot] = pool.allocate(nbytes, self._slack, addresses[position])
            addresses[position] = storage.address
        for slot, owner in self._aliases:
            slots[slot] = slots[owner]
        if slots[self._arena].address != self._arena_address:
            self._move_arena(slots)
        return slots

    def _move_arena(self, slots: list[Any]) -> None:
        # Nothing here may hold the memory: between runs it is back in the pool.
        block = slots[self._arena].block._replace(owner=None)
        for slot in (*self._offsets, *self._owners):
            if (offset := self._offsets.get(self._owners.get(slot, slot))) is not None:
                slots[slot] = self._extra_slots[slot - self._given] = Storage(block, offset, None)
        self._arena_address = block.address

    def launch(self, slots: list[Any], flags: Storage | None) -> None:
        slots[-1] = flags
        self._phases[0].launch(slots)


class _Phase:
    """Every other run. It watches which slots keep their values, and then records."""

    def __init__(
        self, steps: _Steps, uses: list[set[int]], scalars: set[int], allocations: int
    ) -> None:
        self._steps, self._uses, self._scalars = steps, uses, scalars
        self.addresses: list[int | None] = [None] * allocations
        self._watch_for, self._credit = _SHORTEST_WATCH, 0
        self._start_watching()

    def _start_watching(self) -> None:
        self._watched, self._changed = 0, set[int]()
        self._last: list[str] = []
        self._work: list[_Work] = []
        self._expected = b""
        self._watch(set().union(*self._uses))

    def _watch(self, slots: set[int]) -> None:
        buffers, scalars = sorted(slots - self._scalars), sorted(slots & self._scalars)
        self._order = [*buffers, *scalars]
        self._pick_buffers, self._pick_scalars = picker(buffers), picker(scalars)

    def _values(self, slots: list[Any]) -> list[Any]:
        return [*map(_address_of, self._pick_buffers(slots)), *self._pick_scalars(slots)]

    def launch(self, slots: list[Any]) -> None:
        values = self._values(slots)
        # As bytes, since -0.0 isn't 0.0 to a kernel.
        if self._work and marshal.dumps(values, 2) == self._expected:
            self._credit += 1
            for work in self._work:
                work(slots)
            return
        for position in range(len(self._uses)):
            self._steps.launch(position, slots)
        if self._work:
            has_paid = self._credit >= _RUNS_TO_REPAY
            longer = min(4 * self._watch_for, _LONGEST_WATCH)
            self._watch_for, self._credit = _SHORTEST_WATCH if has_paid else longer, 0
            self._start_watching()
        self._observe(slots)

    def _observe(self, slots: list[Any]) -> None:
        texts = [*map(repr, self._values(slots))]
        self._changed.update(itertools.compress(self._order, map(operator.ne, texts, self._last)))
        self._last, self._watched = texts, self._watched + 1
        if self._watched > self._watch_for:
            self._record(slots)

    def _record(self, slots: list[Any]) -> None:
        steps, positions = self._steps, range(len(self._uses))
        steady = {i for i in positions if self._changed.isdisjoint(self._uses[i])}
        work: list[_Work] = []
        relied_on: set[int] = set()
        for fits, group in itertools.groupby(
            positions, lambda i: i in steady or steps.can_patch(i)
        ):
            stretch = list(group)
            if fits and len(stretch) >= _FEWEST_RECORDED:
                work += steps.recorded(stretch, steady, slots)
                relied_on.update(*(self._uses[i] for i in stretch if i in steady))
            else:
                work += (functools.partial(steps.launch, position) for position in stretch)
        self._watch(relied_on)
        self._expected, self._work = marshal.dumps(self._values(slots), 2), work


class _Steps:
    """A plan's steps, on slots that have all been allocated."""

    def __init__(self, plan: Plan, runtime: Runtime, checks: RunChecks) -> None:
        self._steps, self._numbers = plan.steps, plan.numbers
        self._runtime, self._checks = runtime, checks
        self._launches = [*map(plan.launch, plan.steps)]

    def launch(self, position: int, slots: list[Any], launch: Launch | None = None) -> None:
        step = self._steps[position]
        buffers = step.pick_buffers(slots)
        if step.base is not None:
            ((slot, size),) = step.writes
            if slots[slot].address != slots[step.base].address:
                self._runtime.copy(slots[slot], slots[step.base], self._numbers[size])
        if step.checked_sizes:
            buffers = [*buffers, *self._checks.flags_of(position, slots[-1])]
        (launch or self._launches[position])(buffers, step.pick_scalars(slots))

    def can_patch(self, position: int) -> bool:
        """An update may start with a copy, which a patch would leave out."""
        step, launch = self._steps[position], self._launches[position]
        return step.base is None and self._runtime.can_patch(launch)

    def recorded(self, stretch: list[int], steady: Container[int], slots: list[Any]) -> list[_Work]:
        held = [slots]  # A recording keeps its work, which mustn't keep this run's buffers.
        work = [functools.partial(self._launch_held, position, held) for position in stretch]
        changing = {i: self._launches[at] for i, at in enumerate(stretch) if at not in steady}
        if changing:
            replay, patches = self._runtime.record_with_patches(work, changing)
        else:
            replay, patches = self._runtime.record(work), {}
        held.clear()
        patching = (
            functools.partial(self.launch, stretch[i], launch=x) for i, x in patches.items()
        )
        return [*patching, lambda slots: replay()]

    def _launch_held(self, position: int, held: list[list[Any]]) -> None:
        self.launch(position, held[0])
