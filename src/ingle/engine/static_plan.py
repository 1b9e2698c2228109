"""A plan with every address fixed, so that a device can run all of it from one call.

- A stable input, such as a weight that no call changes, is read from its own memory.
- A state input, which the plan updates, has a fixed buffer. Its new value ends up there too.
- Scalars are read from memory, where one copy puts them all.
- Everything else is in the arena: other inputs are copied in, and results are copied out.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.compiler.layout import dense
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.ownership import other_holders_in_all
from ingle.core.signals import HeldSignals
from ingle.engine import recovery
from ingle.engine.deferred_errors import MOST_FLAGS, CheckMasks, PendingChecks
from ingle.engine.engine import Engine
from ingle.engine.fixed_plan import FixedPlan, Work
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Storage
from ingle.engine.plan import picker
from ingle.engine.tokens import Token
from ingle.ir.graph import Graph

_SCALAR_SPACING = 16
_storage_of, _checks_of = operator.attrgetter("storage"), operator.attrgetter("pending_checks")


class StaticPlan:
    def __init__(
        self,
        engine: Engine,
        token: Token,
        graph: Graph,
        inputs: Sequence[Any],
        stable: Sequence[int],
        state: Sequence[int],
    ) -> None:
        self._engine, self._stable, self._state = engine, stable, state
        self._state_indices = {position: index for index, position in enumerate(state)}
        self._pick_stable = picker(stable)
        self._stable_values = tuple(self._pick_stable(inputs))
        self._scalars = [i for i, spec in enumerate(graph.inputs) if spec.scalar]
        others = set(range(len(inputs))) - {*stable, *self._scalars}
        self._varying = sorted(others)
        self._pick_varying, self._pick_state = picker(self._varying), picker(state)
        self._tensors = [*self._varying, *stable]
        self._pick_tensors = picker(self._tensors)
        self._layouts = [
            dense((), graph.inputs[i].dtype) if i in self._scalars else inputs[i].layout
            for i in range(len(inputs))
        ]
        for position in self._varying:
            self._layouts[position] = dense(*graph.inputs[position][:2])
        self._copied_in = {i: self._layouts[i].nbytes for i in sorted(others - set(state))}
        results = len(graph.outputs)
        self._fixed = FixedPlan(engine, token, self._layouts, results, state, self._copied_in)
        self.plan, self._checks = self._fixed.plan, self._fixed.checks
        self._slots = self._fixed.empty_slots()

    @property
    def copied_bytes(self) -> int:
        """What each run copies in and out."""
        results = self.plan.layouts[len(self._state) :]
        return sum(self._copied_in.values()) + sum(layout.nbytes for layout in results)

    def allocate(self, inputs: Sequence[Any], records: bool) -> None:
        """Fix every address and list the launches. With `records`, also record them as one."""
        engine, slots = self._engine, self._slots
        engine.memory.release_spare()
        allocate = engine.memory.persistent.allocate
        for position in self._stable:
            slots[position] = inputs[position].storage
        self._state_buffers = engine.static_memory.state_buffers(self._pick_state(inputs))
        for position, buffer in zip(self._state, self._state_buffers, strict=True):
            slots[position] = _address_only(buffer.storage)
        self._find_misplaced(inputs)
        self._host_scalars = np.zeros(len(self._scalars) * _SCALAR_SPACING, np.uint8)
        self._device_scalars = allocate(self._host_scalars.nbytes)
        self._scalar_views = []
        for i, position in enumerate(self._scalars):
            slots[position] = self._device_scalars.window(i * _SCALAR_SPACING)
            dtype = self._layouts[position].dtype.numpy
            view = self._host_scalars[i * _SCALAR_SPACING :].view(dtype)
            self._scalar_views.append((view, position))
        self._checked_sizes = self._checks.sizes
        outputs = zip(self.plan.outputs, self.plan.layouts, strict=True)
        self._results = [(each.slot, layout.nbytes) for each, layout in outputs][len(self._state) :]
        self._flags, self._zeros = (allocate(4 * len(self._checked_sizes)) for _ in range(2))
        if self._checked_sizes:
            engine.runtime.write(self._zeros, np.zeros(len(self._checked_sizes), np.int32))
        work = self._launch_list()
        self._launches = len(work)
        self._replay = engine.runtime.record(work) if records else functools.partial(_launch, work)

    def _launch_list(self) -> Work:
        engine, nbytes = self._engine, 4 * len(self._checked_sizes)
        self._arena = engine.static_memory.arena(self, self._fixed.arena_bytes)
        work = self._fixed.launches(
            self._slots, _address_only(self._arena.storage), self._flags, overlaps=True
        )
        clearing = functools.partial(engine.runtime.copy, self._flags, self._zeros, nbytes)
        return [clearing, *work] if nbytes else work

    def fits(self, inputs: Sequence[Any]) -> bool:
        """Whether the fixed addresses hold for these inputs, and no other tensor sees the state."""
        if tuple(self._pick_stable(inputs)) != self._stable_values:
            return False
        if not self._arena.storage or None in map(_storage_of, self._pick_varying(inputs)):
            return False
        self._find_misplaced(inputs)
        # Each input that is in its buffer is one holder, and there must be no others.
        in_place = len(self._state) - len(self._misplaced)
        return other_holders_in_all(self._state_buffers, _storage_of) == in_place

    def _find_misplaced(self, inputs: Sequence[Any]) -> None:
        """The state inputs that aren't in their buffers. There may be hundreds to look at."""
        storages = map(_storage_of, self._pick_state(inputs))
        is_elsewhere = map(operator.is_not, storages, map(_storage_of, self._state_buffers))
        self._misplaced = [*itertools.compress(self._state, is_elsewhere)]

    def run(self, inputs: list[Any]) -> list[LazyBuffer] | None:
        """The outputs, or `None` if an input is poisoned: only the queue can cancel updates.

        The inputs are those that `allocate` or `fits` has just seen.
        """
        engine, runtime, slots = self._engine, self._engine.runtime, self._slots
        masks = self._input_checks(inputs)
        if masks and recovery.cancellation_for(engine.errors, self.plan, masks):
            return None
        # Allocate before any update, so that running out of memory loses nothing.
        storages = [engine.memory.pool.allocate(nbytes) for _, nbytes in self._results]
        for position in (*self._copied_in, *self._misplaced):
            value = inputs[position]
            if not value.layout.is_contiguous:
                (value,) = engine.contiguous([value])
            if value.layout.size:
                runtime.copy(slots[position], value.storage, value.layout.nbytes)
        if self._scalars:
            QUIET_NUMPY.copy().run(self._store_scalars, inputs)
            runtime.write(self._device_scalars, self._host_scalars)
        self._replay()
        engine.stats.kernels_launched += self._launches
        for (slot, nbytes), storage in zip(self._results, storages, strict=True):
            if slot is not None:
                runtime.copy(storage, slots[slot], nbytes)
        outputs = self._state_values(inputs)
        outputs += map(LazyBuffer, storages, self.plan.layouts[len(outputs) :])
        for value, checks in zip(outputs, self._output_checks(masks), strict=True):
            value.pending_checks, value.array = checks, None
        return outputs

    def _state_values(self, inputs: list[Any]) -> list[LazyBuffer]:
        """An input that was in its buffer serves as the new value too: nothing else holds it."""
        values = [*self._pick_state(inputs)]
        for position in self._misplaced:
            index = self._state_indices[position]
            values[index] = LazyBuffer(self._state_buffers[index].storage, self.plan.layouts[index])
        return values

    def _store_scalars(self, inputs: Sequence[Any]) -> None:
        for view, position in self._scalar_views:
            view[0] = inputs[position]

    def _input_checks(self, inputs: Sequence[Any]) -> CheckMasks:
        masks: CheckMasks = {}
        has_checks = map(_checks_of, self._pick_tensors(inputs))
        for position in itertools.compress(self._tensors, has_checks):
            found = inputs[position].pending_checks
            if not all(check.passed for check in found):
                masks[found] = masks.get(found, 0) | 1 << position
        return masks

    def _output_checks(self, masks: CheckMasks) -> list[PendingChecks]:
        """Each output's pending checks. The run's flags are copied to those that a wait reads."""
        errors, sizes, copy = self._engine.errors, self._checked_sizes, self._engine.runtime.copy
        errors.caller = self._engine.queue.caller
        if len(sizes) <= MOST_FLAGS:
            flag, pending = self._checks.begin(errors, masks)
            if flag:
                copy(flag, self._flags, 4 * len(sizes))
        else:
            for first in range(0, len(sizes), MOST_FLAGS):
                begun, flags = errors.begin(sizes[first : first + MOST_FLAGS])
                copy(flags[0], self._flags.window(4 * first), 4 * len(begun))
                masks |= zip(zip(begun), self._checks.bits[first:], strict=False)
            pending = errors.propagate(masks, self._checks.dependencies)
        errors.settle_if_due()
        guards = pending.pop()
        if self.plan.updates:
            errors.guard_updates(guards)
        return pending


def _address_only(storage: Storage | None) -> Storage:
    """The same bytes, without counting as a holder of them."""
    assert storage is not None
    return Storage(storage.block, storage.offset, None)


def _launch(work: Sequence[Callable[[], None]]) -> None:
    with HeldSignals():  # The updates are in place, so Ctrl-C mustn't stop them halfway.
        for each in work:
            each()
