"""A plan whose temporaries have fixed places in an arena, so that it is a list of launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.compiler.layout import Layout
from ingle.compiler.schedule.commits import NO_CANCELLATION
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.memory_planner import ARENA_ALIGNMENT, place
from ingle.engine.overlap import Overlap
from ingle.engine.run_checks import RunChecks
from ingle.engine.tokens import Token

Work: TypeAlias = list[Callable[[], None]]


class FixedPlan:
    def __init__(
        self,
        engine: Engine,
        token: Token,
        layouts: Sequence[Layout],
        results: int,
        state: Sequence[int],
        copied_in: Mapping[int, int],
    ) -> None:
        """The first results replace the `state` inputs. Those `copied_in` get room in the arena."""
        count = len(layouts)
        forms, sizes = ([getattr(x, name) for x in layouts] for name in ("form", "sizes"))
        entries = (*forms, (token, *range(count)), *[None] * (results - 1))
        key = entries, tuple(range(count, count + results)), NO_CANCELLATION
        self.plan = plan = engine.queue.plans.exact(key, (*sizes, *[()] * results))
        self.checks = RunChecks(plan)
        self._copy, self._state, self._given = engine.runtime.copy, state, len(entries)
        self._offsets, self.arena_bytes, self._aliases = place(plan, state, copied_in)
        written = {slot: plan.numbers[size] for step in plan.steps for slot, size in step.writes}
        self._runtime, self._sizes = engine.runtime, {**copied_in, **written}
        self._spares: dict[int, int] = {}
        """By slot, the offset that an output moves to if it is in another input's state buffer."""
        for index, (slot, _) in enumerate(plan.outputs):
            if slot is not None and self._aliases.get(slot) in state and not self._is_home(index):
                self._spares[slot] = self.arena_bytes
                self.arena_bytes += (
                    -(-plan.layouts[index].nbytes // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
                )

    def _is_home(self, index: int) -> bool:
        """Whether an output is computed in the state buffer that it belongs in."""
        slot = self.plan.outputs[index].slot
        return index < len(self._state) and self._aliases.get(slot) == self._state[index]  # type: ignore[arg-type]

    def empty_slots(self) -> list[Any]:
        return [None] * self._given + self.plan.extra_slots

    def launches(
        self, slots: list[Any], arena: Storage, flags: Storage, *, overlaps: bool = False
    ) -> Work:
        """`slots` has the inputs that aren't copied in. This adds the rest, and the outputs.

        With `overlaps`, independent kernels may run at once. No other input may view the state.
        """
        for slot, offset in self._offsets.items():
            slots[slot] = arena.window(offset)
        for slot, owner in self._aliases.items():
            slots[slot] = slots[owner]
        work: Work = []
        overlap = Overlap(self._runtime, self._sizes)
        for position, step in enumerate(self.plan.steps):
            (first, size), buffers = step.writes[0], list(step.pick_buffers(slots))
            nbytes = self.plan.numbers[size]
            if step.base is not None and slots[first].address != slots[step.base].address:
                work.append(functools.partial(self._copy, slots[first], slots[step.base], nbytes))
                overlap.clear()
            buffers += self.checks.flags_of(position, flags)
            launch = self.plan.launch(step)
            launch = overlap.add(launch, step, slots) if overlaps else launch
            work.append(functools.partial(launch, buffers, step.pick_scalars(slots)))
        return [*work, *self._write_backs(slots, arena)]

    def _write_backs(self, slots: list[Any], arena: Storage) -> Work:
        """Copy new values to their state buffers, where they couldn't be computed in place.

        An output that is in another input's state buffer first moves out, before that is written.
        """
        staging: Work = []
        copies: Work = []
        for index, (slot, _) in enumerate(self.plan.outputs):
            nbytes = self.plan.layouts[index].nbytes
            if slot is None or self._is_home(index):
                continue
            if slot in self._spares:
                spare = arena.window(self._spares[slot])
                staging.append(functools.partial(self._copy, spare, slots[slot], nbytes))
                slots[slot] = spare
            if index < len(self._state):
                target = slots[self._state[index]]
                copies.append(functools.partial(self._copy, target, slots[slot], nbytes))
        return [*staging, *copies]
