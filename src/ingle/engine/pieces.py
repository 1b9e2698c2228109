"""Runs a segment in pieces, when a plan for all of it wouldn't be used again.

A long loop is cut at its iterations or its statements, which share generic plans. Once a thread is
known to be in such a loop of small ops, the queue launches each statement as it ends. Other work
that isn't likely to repeat goes op by op: each op's plan serves every program, and the cpu needs
none for most.

The pieces leave the segment's inputs alone. So after Ctrl-C, or if one fails, nothing is lost, and
the segment's own plan can decide which updates to keep.
"""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.layout import LayoutForm
from ingle.core.cache import Cache
from ingle.device.clients import ClientState
from ingle.engine import loops
from ingle.engine.deferred_errors import Caller
from ingle.engine.execute import Resources
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.plan_cache import PlanCache
from ingle.engine.segment import SOFT_LIMIT, Segment, Weight
from ingle.engine.tokens import PlanKey, SlotSizes, Token
from ingle.ir.op import Sizes

Interpreter: TypeAlias = Callable[[Token, Sizes, Sequence[Any]], Sequence[LazyBuffer] | None]
"""Gives an op's results with no plan, from operands that are ready, or else `None`."""

_FEWEST_OPS_TO_COUNT = 16
_MOST_UNREPEATED = 8
"""So many more plans were made than were used again before new work goes op by op."""
_RUNS_TO_REPAY = 32
"""Planning a loop costs about what running it in pieces does this many times."""
_RUNS_OF_SMALL_OPS = 3
_MOST_COPIED_IN_A_LOOP, _MOST_COPIED = 256 << 20, 256 << 10
"""In bytes. An update can't overwrite the segment's input, so the first one costs a copy."""
_new_tuple = tuple.__new__


class _Op(NamedTuple):
    slot: int
    token: Token
    operands: Sequence[int]
    results: int


class _Standin(ClientState):
    """The pieces' failures are filed under this, so that the program never hears of them."""

    def __init__(self, client: ClientState | None) -> None:
        self._client = client

    @property
    def has_left(self) -> bool:  # type: ignore[override]
        return self._client is not None and self._client.has_left


class Pieces:
    def __init__(
        self, resources: Resources, plans: PlanCache, finish: Callable[[Segment], None]
    ) -> None:
        self._plans, self._errors, self._finish = plans, resources.errors, finish
        self._optimizers = resources.backend.optimizers.references
        self._can_wait = resources.runtime.can_wait
        self.interpreter: Interpreter | None = None
        self._sightings: Cache[int, int] = Cache("sightings")
        self._latest_loops: deque[int] = deque(maxlen=4)
        self._unrepeated = self._reuses = 0

    def results(self, segment: Segment, key: PlanKey, sizes: SlotSizes) -> list[LazyBuffer] | None:
        """The values of the key's held slots, or `None` if the segment should be planned."""
        if not (ops := _ops(key[0])):  # The op that began the segment was refused.
            return None
        cuts = self._cuts(segment, key, sizes, ops)
        if cuts is None:
            return None
        has_updates = any(op.token.updates for op in ops)
        if not self._may_cut(segment, has_updates, bool(cuts)):
            return None
        caller = Caller()
        caller.client = _Standin(segment.caller.client)
        try:
            values = self._run(segment, caller, key, sizes, ops, cuts, has_updates)
            self._errors.settle()
        finally:
            has_failed = self._errors.forget(caller)
            self._errors.caller = segment.caller
        if has_failed:
            return None
        if has_updates:
            self._errors.guard_updates(())
            # A loop that has come back whole is on its way to a plan of its own.
            is_new = len(segment.log) > SOFT_LIMIT or self._sightings.get(hash((key, sizes))) == 1
            if cuts and is_new and self.may_launch_statements(segment):
                segment.caller.loop = 0, 0
        return values

    def may_launch_statements(self, segment: Segment) -> bool:
        """Updates are guarded only within a segment, and one that isn't would have to wait."""
        is_sure = not (segment.may_fail or segment.check_masks)
        return segment.weight == Weight.SMALL and is_sure and not self._optimizers

    def end_loop(self, caller: Caller) -> None:
        """The program has read or flushed. If it repeats whole, it is better planned whole."""
        work, count = caller.loop or (0, 0)
        if count:
            is_long = count >= loops.FEWEST_ITERATIONS
            goes_on = is_long and not self._is_a_known_loop(work, _RUNS_OF_SMALL_OPS)
            caller.loop = (0, 0) if goes_on else None

    def _cuts(
        self, segment: Segment, key: PlanKey, sizes: SlotSizes, ops: Sequence[_Op]
    ) -> Sequence[int] | None:
        """The position in `ops` at which each piece ends. With none, it goes op by op."""
        tokens, ways = [op.token for op in ops], [loops.iterations, loops.statements]
        # Whole iterations fuse better, but an inner loop's leave odd pieces that each need a plan.
        for way in ways[::-1] if segment.weight == Weight.SMALL else ways:
            if cuts := way(tokens):
                patience = self._patience(segment, key, len(cuts))
                return None if self._is_a_known_loop(hash((key, sizes)), patience) else cuts
        if self._count(hash(key)) > 1:
            return None
        if segment.weight == Weight.SMALL and self.interpreter and not self._optimizers:
            return ()
        if len(ops) < _FEWEST_OPS_TO_COUNT:
            return None
        reuses, self._reuses = self._plans.reuses - self._reuses, self._plans.reuses
        self._unrepeated = min(max(self._unrepeated - reuses, 0) + 1, 2 * _MOST_UNREPEATED)
        return () if self._unrepeated > _MOST_UNREPEATED and segment.weight < Weight.LARGE else None

    def _count(self, work: int) -> int:
        self._sightings.put(work, count := (self._sightings.get(work) or 0) + 1)
        return count

    def _patience(self, segment: Segment, key: PlanKey, pieces: int) -> int:
        """How many times a loop runs in pieces. Planning it whole saves only the host's time."""
        if len(segment.log) > SOFT_LIMIT:  # Part of an endless loop.
            return _RUNS_TO_REPAY
        weights = sum(type(x) is LayoutForm and x.ndim > 1 and not x.is_view for x in key[0])
        if self._optimizers or weights >= pieces:  # A model's layers will run many more times.
            return 1
        return _RUNS_OF_SMALL_OPS if segment.weight == Weight.SMALL else _RUNS_TO_REPAY

    def _is_a_known_loop(self, work: int, patience: int) -> bool:
        is_straight_back = work in self._latest_loops
        self._latest_loops.append(work)
        return self._count(work) > (patience if is_straight_back else _RUNS_TO_REPAY)

    def _may_cut(self, segment: Segment, has_updates: bool, is_a_loop: bool) -> bool:
        if not self._can_wait():  # The pieces' checks must be settled before their results count.
            return False
        if has_updates:
            inputs = zip(segment.log[::3], segment.log[2::3], strict=True)
            sizes = [x.layout(own).nbytes for x, own in inputs if type(x) is LayoutForm]
            is_small = max(sizes, default=0) <= _MOST_COPIED
            if not is_small and (not is_a_loop or sum(sizes) > _MOST_COPIED_IN_A_LOOP):
                return False
        return not self._errors.failed_among(segment.check_masks, -1)

    def _run(
        self,
        segment: Segment,
        caller: Caller,
        key: PlanKey,
        sizes: SlotSizes,
        ops: Sequence[_Op],
        cuts: Sequence[int],
        has_updates: bool,
    ) -> list[LazyBuffer]:
        values = _Values(segment, key, sizes, ops, has_updates)
        longest = _longest_piece(cuts)
        interpreter = None if cuts or segment.pool.exact else self.interpreter
        for start, stop in itertools.pairwise([0, *(cuts or _single_ops(ops))]):
            piece = Segment(ops[start].token, segment.pool, caller)
            piece.weight, piece.is_planned = segment.weight, stop - start <= longest
            while interpreter and start < stop and values.interpret(ops[start], interpreter):
                start += 1
            if start < stop:
                values.queue(ops[start:stop], piece)
                self._finish(piece)
            if self._errors.has_failed(caller):
                return []
        return values.held()


class _Values:
    """A segment's slots as its pieces run. Dropping each at its last use frees its memory."""

    def __init__(
        self, segment: Segment, key: PlanKey, sizes: SlotSizes, ops: Sequence[_Op], updates: bool
    ) -> None:
        (self._entries, self._held, _), self._sizes = key, sizes
        self._values = segment.log[1::3]
        self._last_uses = {slot: op.slot for op in ops for slot in op.operands}
        self._last_uses |= dict.fromkeys(self._held, len(sizes))
        self._updates = updates
        self._checked: list[LazyBuffer] = []
        """A bad index cancels later updates, even if nothing uses what it picks."""

    def held(self) -> list[LazyBuffer]:
        return [self._values[slot] for slot in self._held]

    def _operand(self, slot: int) -> Any:
        entry, value = self._entries[slot], self._values[slot]
        is_input = type(entry) is LayoutForm
        return LazyBuffer(value, entry.layout(self._sizes[slot])) if is_input else value

    def interpret(self, op: _Op, interpreter: Interpreter) -> bool:
        results = interpreter(op.token, self._sizes[op.slot], [*map(self._operand, op.operands)])
        if results:
            slots = range(op.slot, op.slot + op.results)
            self._values[slots.start : slots.stop] = results
            self._drop([*op.operands, *slots], op.slot)
        return bool(results)

    def queue(self, ops: Sequence[_Op], piece: Segment) -> None:
        """Only the results that later pieces use get handles, and so are stored."""
        entries, sizes, values, log = self._entries, self._sizes, self._values, piece.log
        last_use, end = self._last_uses.get, ops[-1].slot
        own: dict[int, int] = {}
        self._checked = []
        for slot, token, operands, count in ops:
            entry: Any = [token]
            for each in operands:
                if each not in own:
                    if isinstance(values[each], LazyBuffer):
                        own[each] = piece.slot_of(values[each])
                    else:
                        own[each] = len(log) // 3
                        log += entries[each], values[each], sizes[each]
                entry.append(own[each])
            is_checked, entry = self._updates and token.checks_indices, tuple(entry)
            for result in range(slot, slot + count):
                own[result], reference = len(log) // 3, None
                if is_checked or last_use(result, end) > end:
                    values[result] = value = LazyBuffer(None, None)
                    value.segment, value.slot, reference = piece, own[result], weakref.ref(value)
                    self._checked += [value] * is_checked
                log += entry, reference, sizes[result]
                entry = None
        self._drop(own, end)

    def _drop(self, slots: Iterable[int], now: int) -> None:
        for slot in slots:
            if self._last_uses.get(slot, now) <= now:
                self._values[slot] = None


def _ops(entries: Sequence[Any]) -> list[_Op]:
    found: list[_Op] = []
    for slot, entry in enumerate(entries):
        if type(entry) is tuple:
            found.append(_new_tuple(_Op, (slot, entry[0], entry[1:], 1)))
        elif entry is None:
            found[-1] = found[-1]._replace(results=found[-1].results + 1)
    return found


def _single_ops(ops: Sequence[_Op]) -> Iterator[int]:
    """A view goes with the op that reads it, and a `commit` with the op that it commits."""
    for position, (op, following) in enumerate(itertools.pairwise(ops), 1):
        if not (op.token.is_view or following.token.is_commit):
            yield position
    yield len(ops)


def _longest_piece(cuts: Sequence[int]) -> float:
    """Of those that repeat, and so are planned at once. A longer one may hold another loop."""
    return cuts[len(cuts) // 2] - cuts[len(cuts) // 2 - 1] if cuts else float("inf")
