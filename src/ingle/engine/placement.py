"""Where each buffer of a frozen plan lies: in an updated input's home, or in the arena."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ingle.engine.arena import Lifetime, lay_out
from ingle.engine.plan import Plan, Step


class Placement(NamedTuple):
    offsets: dict[int, int]
    """For each slot that has room of its own in the arena."""
    arena_bytes: int
    shares: dict[int, int]
    """For a slot in another's memory, that other slot."""


def place(plan: Plan, updated: Sequence[int], copied_in: Mapping[int, int]) -> Placement:
    """The plan's first outputs replace the `updated` inputs. `copied_in` sizes the others."""
    steps = plan.steps
    homes = {out.slot: position for out, position in zip(plan.outputs, updated, strict=False)}
    last_use = {slot: i for i, step in enumerate(steps) for slot in step.finished}
    read = {slot for step in steps for slot in (*step.reads, step.base)}
    last_use |= {position: -1 for position in updated if position not in read}
    lifetimes = {i: Lifetime(0, last_use.get(i, 0), nbytes) for i, nbytes in copied_in.items()}
    shares: dict[int, int] = {}
    taken: set[int] = set()
    for now, step in enumerate(steps):
        takes_over = step.base in step.finished and step.base not in step.reads
        base = shares.get(step.base, step.base) if step.base is not None and takes_over else None
        for slot, nbytes in step.writes:
            end, home = last_use.get(slot, len(steps)), homes.get(slot)
            if base is not None and (base in lifetimes or base in updated):
                shares[slot] = base
                taken.add(base)
                if base in lifetimes:
                    lifetimes[base] = lifetimes[base]._replace(end=end)
            elif (
                home is not None
                and home not in taken
                and _is_free(home, slot, step, now - last_use.get(home, len(steps)))
            ):
                shares[slot] = home
                taken.add(home)
            else:
                lifetimes[slot] = Lifetime(now, end, nbytes)
    return Placement(*lay_out(lifetimes), shares)


def _is_free(home: int, slot: int, step: Step, steps_since_last_use: int) -> bool:
    if steps_since_last_use == 0:
        return home in step.overwritable.get(slot, ())
    return steps_since_last_use > 0
