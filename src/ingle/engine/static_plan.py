"""A plan with every address fixed, so that a device can run all of it from one call.

- A steady input, such as a weight, is read where it lies.
- An updated input has a home, where its new value ends up too, so the next run finds it in place.
- Scalars are read from memory, where one copy puts them all.
- Everything else lies in the arena: other inputs are copied in, and results are copied out.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.compiler.layout import dense
from ingle.compiler.schedule.commits import NO_CANCELLATION
from ingle.core.signals import HeldSignals
from ingle.engine import recovery
from ingle.engine.commons import holders
from ingle.engine.deferred_errors import MOST_FLAGS, PendingChecks
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.placement import place
from ingle.engine.plan import Plan, picker
from ingle.engine.queue import LazyBuffer, Token
from ingle.ir.graph import Graph

_SCALAR_SPACING = 16
_storage_of, _doubts_of = operator.attrgetter("storage"), operator.attrgetter("doubts")


class StaticPlan:
    def __init__(
        self,
        engine: Engine,
        token: Token,
        graph: Graph,
        inputs: Sequence[Any],
        steady: Sequence[int],
        updated: Sequence[int],
    ) -> None:
        self._engine, self._steady, self._updated = engine, steady, updated
        self._pick_steady = picker(steady)
        self._steady_values = tuple(self._pick_steady(inputs))
        self._scalars = [i for i, spec in enumerate(graph.inputs) if spec.scalar]
        others = set(range(len(inputs))) - {*steady, *self._scalars}
        self._moving = sorted(others)
        self._pick_moving, self._pick_updated = picker(self._moving), picker(updated)
        self._tensors = [*self._moving, *steady]
        self._pick_tensors = picker(self._tensors)
        self._layouts = [
            dense((), graph.inputs[i].dtype) if i in self._scalars else inputs[i].layout
            for i in range(len(inputs))
        ]
        for position in self._moving:
            self._layouts[position] = dense(*graph.inputs[position][:2])
        self._copied_in = {i: self._layouts[i].nbytes for i in sorted(others - set(updated))}
        count, results = len(inputs), len(graph.outputs)
        entries = (*self._layouts, (token, *range(count)), *[None] * (results - 1))
        self.plan: Plan = engine.queue.plan(
            (entries, tuple(range(count, count + results)), NO_CANCELLATION)
        )
        self._slots: list[Any] = [None] * len(entries) + self.plan.extra_slots

    @property
    def copied_bytes(self) -> int:
        """What each run copies in and out."""
        results = self.plan.outputs[len(self._updated) :]
        return sum(self._copied_in.values()) + sum(each.layout.nbytes for each in results)

    def freeze(self, inputs: Sequence[Any], records: bool) -> None:
        engine, slots = self._engine, self._slots
        engine.memory.release_spare()
        allocate = engine.memory.persistent.allocate
        for position in self._steady:
            slots[position] = inputs[position].storage
        self._homes = engine.commons.homes([inputs[position] for position in self._updated])
        for position, home in zip(self._updated, self._homes, strict=True):
            slots[position] = _address_only(home.storage)
        self._numbers = np.zeros(len(self._scalars) * _SCALAR_SPACING, np.uint8)
        self._numbers_home = allocate(self._numbers.nbytes)
        self._number_views = []
        for i, position in enumerate(self._scalars):
            slots[position] = self._numbers_home.window(i * _SCALAR_SPACING)
            dtype = self._layouts[position].dtype.numpy
            self._number_views.append((self._numbers[i * _SCALAR_SPACING :].view(dtype), position))
        self._sizes = [size for step in self.plan.steps for size in step.checked]
        self._check_bits = [bit for step in self.plan.steps for bit in step.check_bits]
        self._sources = [output.sources for output in self.plan.outputs]
        if self.plan.updates:
            self._sources.append(self.plan.updates.test_bits)
        self._output_layouts = [output.layout for output in self.plan.outputs]
        self._flags, self._zeros = (allocate(4 * len(self._sizes)) for _ in range(2))
        if self._sizes:
            engine.runtime.write(self._zeros, np.zeros(len(self._sizes), np.int32))
        work = self._work(self._place())
        self._launches = len(work)
        self._replay = engine.runtime.record(work) if records else functools.partial(_launch, work)

    def _place(self) -> dict[int, int]:
        offsets, size, shares = place(self.plan, self._updated, self._copied_in)
        self._arena = self._engine.commons.arena(self, size)
        arena = _address_only(self._arena.storage)
        for slot, offset in offsets.items():
            self._slots[slot] = arena.window(offset)
        for slot, owner in shares.items():
            self._slots[slot] = self._slots[owner]
        return shares

    def _work(self, shares: dict[int, int]) -> list[Callable[[], None]]:
        copy, slots, flag = self._engine.runtime.copy, self._slots, 0
        clearing = functools.partial(copy, self._flags, self._zeros, 4 * len(self._sizes))
        work: list[Callable[[], None]] = [clearing] if self._sizes else []
        for step in self.plan.steps:
            (first, nbytes), buffers = step.writes[0], list(step.pick_buffers(slots))
            if step.base is not None and slots[first].address != slots[step.base].address:
                work.append(functools.partial(copy, slots[first], slots[step.base], nbytes))
            buffers += [self._flags.window(4 * (flag + i)) for i in range(len(step.checked))]
            flag += len(step.checked)
            step.launch = step.bind()
            work.append(functools.partial(step.launch, buffers, step.pick_scalars(slots)))
        return [*work, *self._homecomings(shares)]

    def _homecomings(self, shares: dict[int, int]) -> list[Callable[[], None]]:
        """Copies of the new values that couldn't be written at home, by way of spare memory if
        they lie in another's."""
        copy, slots = self._engine.runtime.copy, self._slots
        aside: list[Callable[[], None]] = []
        home: list[Callable[[], None]] = []
        self._spares = []
        for index, (slot, _, layout, _) in enumerate(self.plan.outputs):
            target = self._updated[index] if index < len(self._updated) else None
            if slot is None or (target is not None and shares.get(slot) == target):
                continue
            if shares.get(slot) in self._updated:
                spare = self._engine.memory.persistent.allocate(layout.nbytes)
                aside.append(functools.partial(copy, spare, slots[slot], layout.nbytes))
                self._spares.append(spare)
                slots[slot] = spare
            if target is not None:
                home.append(functools.partial(copy, slots[target], slots[slot], layout.nbytes))
        return [*aside, *home]

    def fits(self, inputs: Sequence[Any]) -> bool:
        if tuple(self._pick_steady(inputs)) != self._steady_values:
            return False
        if not self._arena.storage or None in map(_storage_of, self._pick_moving(inputs)):
            return False
        return holders(self._homes) == self._at_home(inputs)

    def _at_home(self, inputs: Sequence[Any]) -> list[bool]:
        """A step may update hundreds of tensors, so the loop stays in C."""
        residences = map(_storage_of, self._pick_updated(inputs))
        return list(map(operator.is_, residences, map(_storage_of, self._homes)))

    def run(self, inputs: list[Any]) -> list[LazyBuffer] | None:
        """`None` if an input has failed, since the queue knows which updates that cancels."""
        engine, runtime, slots = self._engine, self._engine.runtime, self._slots
        doubts = self._doubts_of(inputs)
        if doubts and recovery.failure_among(engine.checks, self.plan, doubts):
            return None
        # Before anything is updated, since there may be no room.
        results = self.plan.outputs[len(self._updated) :]
        storages = [engine.memory.pool.allocate(each.layout.nbytes) for each in results]
        away = itertools.compress(self._updated, map(operator.not_, self._at_home(inputs)))
        for position in (*self._copied_in, *away):
            value = inputs[position]
            if not value.layout.is_contiguous:
                (value,) = engine.contiguous([value])
            if value.layout.size:
                runtime.copy(slots[position], value.storage, value.layout.nbytes)
        if self._scalars:
            with np.errstate(over="ignore"):
                for view, position in self._number_views:
                    view[0] = inputs[position]
            runtime.write(self._numbers_home, self._numbers)
        self._replay()
        engine.stats.kernels_launched += self._launches
        for (slot, _, layout, _), storage in zip(results, storages, strict=True):
            if slot is not None:
                runtime.copy(storage, slots[slot], layout.nbytes)
        storages[:0] = map(_storage_of, self._homes)
        return list(map(LazyBuffer, storages, self._output_layouts, self._output_doubts(doubts)))

    def _doubts_of(self, inputs: Sequence[Any]) -> dict[PendingChecks, int]:
        doubts: dict[PendingChecks, int] = {}
        in_doubt = map(_doubts_of, self._pick_tensors(inputs))
        for position in itertools.compress(self._tensors, in_doubt):
            found = inputs[position].doubts
            doubts[found] = doubts.get(found, 0) | 1 << position
        return doubts

    def _output_doubts(self, doubts: dict[PendingChecks, int]) -> list[PendingChecks]:
        checks = self._engine.checks
        checks.caller = self._engine.queue.caller
        for first in range(0, len(self._sizes), MOST_FLAGS):
            begun, flags = checks.begin(self._sizes[first : first + MOST_FLAGS])
            self._engine.runtime.copy(flags[0], self._flags.window(4 * first), 4 * len(begun))
            doubts |= zip(zip(begun), self._check_bits[first:], strict=False)
        checks.settle_if_due()
        inherited = checks.inherited(doubts, self._sources)
        if self.plan.updates:
            checks.guard_updates(inherited.pop())
        return inherited


def _address_only(storage: Storage | None) -> Storage:
    """The same bytes, without holding them."""
    assert storage is not None
    return Storage(storage.block, storage.offset, None)


def _launch(work: Sequence[Callable[[], None]]) -> None:
    with HeldSignals():  # The updates are in place, so Ctrl-C mustn't stop them halfway.
        for each in work:
            each()
