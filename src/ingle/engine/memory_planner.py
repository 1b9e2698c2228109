"""Decides when a plan's buffers die, and which of them share memory.

`analyze_liveness` runs once for each plan. Its result serves each way to run one: `choose_reuses`
for buffers that come from the pool step by step, `place_replay` for those that come all at once,
and `place` for fixed addresses.
"""

from __future__ import annotations

import bisect
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ingle.core.symbolic import estimate, is_symbolic
from ingle.engine.memory import TEMPORARY_SLACK
from ingle.engine.plan import Output, Plan, Step

_SMALLEST_REUSE = 64 << 10
"""In bytes. Writing in place means holding signals back, which a small buffer doesn't repay."""
ARENA_ALIGNMENT = 256
_OUTPUT_SLACK = 2
_LARGEST_HANDED_ON, _MOST_IDLE_STEPS = 16 << 20, 12


def analyze_liveness(steps: Sequence[Step], outputs: Sequence[Output]) -> None:
    """Set each step's `frees` and `consumes_base`, and drop live inputs from its `may_alias`."""
    live = {output.slot for output in outputs}
    for step in reversed(steps):
        used = {*step.reads, *(slot for slot, _ in step.writes), step.base}
        step.frees = [slot for slot in used - live if slot is not None]
        step.consumes_base = step.base in step.frees and step.base not in step.reads
        for inputs in step.may_alias.values():
            inputs[:] = [slot for slot in inputs if slot not in live]
        live |= used


def choose_reuses(steps: Sequence[Step], views: Container[int], numbers: Sequence[int]) -> None:
    """Give each large result a dead input to overwrite. `views` may share memory with others."""
    for step in steps:
        for slot, size in step.writes:
            taken = step.reuses.values()
            if inputs := step.may_alias.get(slot, []):
                inputs[:] = [i for i in inputs if i not in views]
            free = [i for i in inputs if i not in taken]
            if free and estimate(numbers[size]) >= _SMALLEST_REUSE:
                step.reuses[slot] = free[0]


def allow_slack(steps: Sequence[Step], outputs: Sequence[Output], numbers: Sequence[int]) -> None:
    """Let results whose size varies borrow larger blocks, or each size would need its own set."""
    kept = {output.slot for output in outputs}
    for step in steps:
        step.is_temporary = kept.isdisjoint(slot for slot, _ in step.writes)
        if any(is_symbolic(numbers[size]) for _, size in step.writes):
            step.slack = TEMPORARY_SLACK if step.is_temporary else _OUTPUT_SLACK


def _live_bytes(steps: Sequence[Step], numbers: Sequence[int]) -> list[int]:
    """How much the plan's own results take while each step runs."""
    sizes: dict[int | None, int] = {}
    live, found = 0, []
    for step in steps:
        sizes |= {slot: estimate(numbers[size]) for slot, size in step.writes}
        live += sum(sizes[slot] for slot, _ in step.writes)
        overwritten = [*step.reuses.values(), *[step.base] * step.consumes_base]
        found.append(live - sum(sizes.get(slot, 0) for slot in overwritten))
        live -= sum(sizes.get(slot, 0) for slot in step.frees)
    return found


def hand_on(steps: Sequence[Step], numbers: Sequence[int]) -> None:
    """Give a small temporary the block of one that has just died, which saves asking the pool.

    The block is idle in between, which mustn't raise the peak.
    """
    shared = {slot for step in steps for slot in (step.base, *step.reuses, *step.reuses.values())}
    live = _live_bytes(steps, numbers)
    peak = max(live, default=0)
    sizes: dict[int, int] = {}
    dead: dict[int, list[tuple[int, int]]] = {}
    for now, step in enumerate(steps):
        for slot, size in step.writes if step.is_temporary and step.base is None else ():
            if slot in shared or (nbytes := estimate(numbers[size])) > _LARGEST_HANDED_ON:
                continue
            sizes[slot] = size
            if (same := dead.get(size)) and now - same[-1][0] <= _MOST_IDLE_STEPS:
                then, old = same.pop()
                raised = [each + nbytes for each in live[then + 1 : now]]
                if max(raised, default=0) <= peak:
                    live[then + 1 : now] = raised
                    steps[then].hands_on.append((old, slot))
        for slot in filter(sizes.__contains__, step.frees):
            dead.setdefault(sizes[slot], []).append((now, slot))


class Placement(NamedTuple):
    offsets: dict[int, int]
    """For each slot that has a range of the arena to itself."""
    arena_bytes: int
    aliases: dict[int, int]
    """For each other slot that a step writes, the slot whose memory it uses."""


class _Lifetime(NamedTuple):
    first_step: int
    last_step: int
    nbytes: int


def place(plan: Plan, state: Sequence[int], copied_in: Mapping[int, int]) -> Placement:
    """Put each result over the `state` input that it replaces if that is dead, or in the arena.

    The plan's first outputs replace the `state` inputs. `copied_in` has the size of each input
    that needs room in the arena.
    """
    steps = plan.steps
    replaced = {out.slot: position for out, position in zip(plan.outputs, state, strict=False)}
    last_use = {slot: i for i, step in enumerate(steps) for slot in step.frees}
    read = {slot for step in steps for slot in (*step.reads, step.base)}
    last_use |= {position: -1 for position in state if position not in read}
    lifetimes = {i: _Lifetime(0, last_use.get(i, 0), nbytes) for i, nbytes in copied_in.items()}
    aliases: dict[int, int] = {}
    taken: set[int] = set()
    for now, step in enumerate(steps):
        base = step.base if step.consumes_base else None
        base = base if base is None else aliases.get(base, base)
        overwritten: set[int] = set()
        for slot, size in step.writes:
            end, old = last_use.get(slot, len(steps)), replaced.get(slot)
            if base is not None and (base in lifetimes or base in state):
                aliases[slot] = base
                taken.add(base)
                if base in lifetimes:
                    lifetimes[base] = lifetimes[base]._replace(last_step=end)
            elif (
                old is not None
                and old not in taken
                and (last_use.get(old, now) < now or old in step.may_alias.get(slot, ()))
            ):
                aliases[slot] = old
                taken.add(old)
            elif dying := [
                owner
                for each in step.may_alias.get(slot, ())
                if (owner := aliases.get(each, each)) in lifetimes and owner not in overwritten
                if owner not in copied_in
            ]:
                aliases[slot] = dying[0]
                overwritten.add(dying[0])
                lifetimes[dying[0]] = lifetimes[dying[0]]._replace(last_step=end)
            else:
                lifetimes[slot] = _Lifetime(now, end, plan.numbers[size])
    return Placement(*_first_fit(lifetimes), aliases)


def place_replay(
    plan: Plan, spare_inputs: Container[int]
) -> tuple[dict[int, int], int, dict[int, int], dict[int, int]]:
    """A `Placement` of the temporaries, and then the size of each output that needs a buffer."""
    outputs = {output.slot for output in plan.outputs}
    last_use = {slot: i for i, step in enumerate(plan.steps) for slot in step.frees}
    lifetimes: dict[int, _Lifetime] = {}
    aliases: dict[int, int] = {}
    for now, step in enumerate(plan.steps):
        for slot, size in step.writes:
            if step.base is not None:
                choices = [aliases.get(step.base, step.base)] if step.consumes_base else []
            else:
                inputs = step.may_alias.get(slot, ()) if slot in outputs else ()
                choices = [each for each in inputs if each not in aliases.values()]
            usable = [each for each in choices if each in lifetimes or each in spare_inputs]
            end = last_use.get(slot, len(plan.steps))
            if not usable:
                lifetimes[slot] = _Lifetime(now, end, plan.numbers[size])
            elif (owner := aliases.setdefault(slot, usable[0])) in lifetimes:
                lifetimes[owner] = lifetimes[owner]._replace(last_step=end)
    kept = {slot: x.nbytes for slot, x in lifetimes.items() if x.last_step == len(plan.steps)}
    temporaries = {slot: x for slot, x in lifetimes.items() if slot not in kept}
    return *_first_fit(temporaries), aliases, kept


def _first_fit(lifetimes: Mapping[int, _Lifetime]) -> tuple[dict[int, int], int]:
    """Each buffer's offset, which is the first gap among the live ones, and the total size."""
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for slot, (start, end, nbytes) in sorted(lifetimes.items(), key=lambda i: i[1].first_step):
        live = [each for each in live if each[2] >= start]
        size, offset = -(-nbytes // ARENA_ALIGNMENT) * ARENA_ALIGNMENT, 0
        for low, high, _ in live:
            if low - offset >= size:
                break
            offset = high
        bisect.insort(live, (offset, offset + size, end))
        offsets[slot], total = offset, max(total, offset + size)
    return offsets, total
