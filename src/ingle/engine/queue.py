"""The lazy queue. Recording an op also builds the key that its plan is found by."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.compiler.layout import Layout, dense
from ingle.compiler.schedule.commits import NO_CANCELLATION, Cancellation
from ingle.compiler.schedule.dag import DagNode
from ingle.compiler.schedule.translate import Translator
from ingle.core import dtypes
from ingle.core.cache import Cache
from ingle.core.signals import reraise_if_signalled
from ingle.device.backend import Kernel
from ingle.device.clients import CLIENT
from ingle.engine import recovery
from ingle.engine.deferred_errors import Caller, CheckMasks, PendingChecks
from ingle.engine.execute import Execution, Resources
from ingle.engine.memory import Storage
from ingle.engine.plan import Plan
from ingle.ir.op import Call, Spec

_SOFT_LIMIT = 2 * 6000
"""A log this long is flushed when its first op comes round again, or else at the hard limit."""
_HARD_LIMIT = 2 * _SOFT_LIMIT
_PLAN_CACHE_ENTRIES = 300_000
_ref = weakref.ref
_is_ref = _ref.__instancecheck__

Translate: TypeAlias = Callable[[Translator, list[DagNode]], Sequence[DagNode]]


class LazyBuffer:
    """A tensor's handle. It gets `storage` when its op is launched, unless that fails."""

    __slots__ = ("__weakref__", "layout", "pending_checks", "segment", "slot", "storage")

    def __init__(self, storage: Storage | None, layout: Any, checks: PendingChecks = ()) -> None:
        self.storage, self.pending_checks = storage, checks
        self.layout: Layout = layout
        self.segment: Segment | None = None
        """The segment that computes it, or that last took it as an input."""
        self.slot = 0


def storage_of(value: LazyBuffer) -> Storage:
    assert value.storage is not None
    return value.storage


class Token:
    """An op in a plan's key, where it hashes by identity. `translate` adds its nodes to a DAG."""

    __slots__ = ("call", "translate")

    def __init__(self, translate: Translate, call: Call | None = None) -> None:
        self.translate, self.call = translate, call


PlanKey: TypeAlias = tuple[tuple[Any, ...], tuple[int, ...], Cancellation]
"""Each slot's entry, the slots whose results are still held, and which updates to cancel. An
entry is a layout for an input, a dtype for a scalar, a token with its operands' slots for an op,
or `None` for each of an op's results after the first."""

_COMMIT = Token(lambda translator, inputs: [translator.commits.commit(*inputs)])
_NOTHING = Spec((0,), dtypes.bool_)


class _PoisonedError(Exception):
    """An operand is poisoned, so the op's results are too."""


class _SharedError(Exception):
    """Another library can write to an operand, so reading it can't be put off."""


class Segment:
    """The ops that one thread has queued since its last flush."""

    __slots__ = ("caller", "check_masks", "execution", "first_token", "held", "key", "log", "pool")

    def __init__(self, first_token: Token, pool: Any, caller: Caller) -> None:
        self.log: list[Any] = []
        """Two items for each slot: its entry in the key, then its storage, its scalar or a weak
        reference to its result. One list is quicker to append to than two."""
        self.check_masks: CheckMasks = {}
        self.first_token, self.pool, self.caller = first_token, pool, caller
        self.execution: Execution | None = None
        self.key: PlanKey | None = None
        self.held: list[LazyBuffer] = []
        """The results that the program still held at the flush. Only these are stored."""


class _Stream(threading.local):
    segment: Segment | None = None
    caller: Caller | None = None


class Queue:
    """Each thread has its own segment. One lock covers them all, and the device."""

    record_shared: Callable[[Kernel, Token, Sequence[Any]], Any]

    def __init__(self, resources: Resources, make_plan: Callable[[PlanKey], Plan]) -> None:
        self.resources, self._make_plan = resources, make_plan
        self._shared = resources.backend.shared
        self.lock = threading.RLock()
        self._stream = _Stream()
        self._open: dict[Segment, None] = {}
        self._plans: Cache[PlanKey, Plan] = Cache("plans", _PLAN_CACHE_ENTRIES)
        self._commit = self.recorder(_COMMIT, [_NOTHING] * 2, 1, {})
        if hasattr(os, "register_at_fork"):
            release = self.lock.release
            os.register_at_fork(
                before=self.lock.acquire, after_in_parent=release, after_in_child=self._after_fork
            )

    def _after_fork(self) -> None:
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]

    @property
    def caller(self) -> Caller:
        caller = self._stream.caller
        if caller is None or caller.client is not CLIENT.get():
            caller = self._stream.caller = Caller()
        return caller

    def recorder(
        self, token: Token, inputs: Sequence[Spec], results: int, replaces: Mapping[int, int]
    ) -> Kernel:
        """The kernel that queues an op. `replaces` gives the operand that a result updates."""
        kinds = [spec.dtype if spec.scalar else None for spec in inputs]
        lock, stream, add_input = self.lock, self._stream, self._add_input

        def record(*operands: Any) -> Any:
            with lock:
                segment = stream.segment
                if segment is None or segment.execution or len(segment.log) > _SOFT_LIMIT:
                    segment = self._segment_for(token)
                log, entry = segment.log, [token]
                try:
                    for operand, kind in zip(operands, kinds):  # noqa: B905
                        if kind:
                            entry.append(len(log) >> 1)  # type: ignore[arg-type]
                            log += kind, operand
                        elif operand.segment is segment:
                            entry.append(operand.slot)
                        else:
                            entry.append(add_input(segment, operand))  # type: ignore[arg-type]
                except _PoisonedError:
                    olds = [
                        operands[replaces[i]] if i in replaces else None for i in range(results)
                    ]
                    poisoned = [self._poisoned_result(old, operand.pending_checks) for old in olds]
                    return poisoned[0] if results == 1 else poisoned
                except _SharedError:
                    del log  # It would keep the inputs alive through the launch that follows.
                else:
                    out = LazyBuffer(None, None)
                    out.segment, out.slot = segment, len(log) >> 1
                    if results == 1:
                        log += tuple(entry), _ref(out)
                        return out
                    return _log_results(segment, tuple(entry), out, results)
                return self.record_shared(record, token, operands)

        return record

    def _poisoned_result(self, old: LazyBuffer | None, checks: PendingChecks) -> LazyBuffer:
        if old is None:
            return LazyBuffer(None, None, checks)
        # Commit an empty, poisoned stand-in, so that planning cancels the update.
        failed = LazyBuffer(self.resources.errors.flags, dense(*_NOTHING[:2]), checks)
        kept: LazyBuffer = self._commit(old, failed)
        return kept

    def _segment_for(self, token: Token) -> Segment:
        segment = self._stream.segment
        if segment and not segment.execution:
            # Cut at the op that began the segment, so that a loop repeats its keys.
            if token is not segment.first_token and len(segment.log) < _HARD_LIMIT:
                return segment
            self.finish(segment)
        segment = self._stream.segment = Segment(token, self.resources.memory.pool, self.caller)
        self._open[segment] = None
        return segment

    def _add_input(self, segment: Segment, value: LazyBuffer) -> int:
        """Give a slot to a value from outside the segment."""
        if value.storage is None:
            self.launch(value)
            if value.storage is None:
                raise _PoisonedError
        if self._shared and id(value.storage.block) in self._shared and type(value) is LazyBuffer:
            raise _SharedError
        slot = len(segment.log) >> 1
        segment.log += value.layout, value.storage
        if checks := value.pending_checks:
            segment.check_masks[checks] = segment.check_masks.get(checks, 0) | 1 << slot
        value.segment, value.slot = segment, slot
        return slot

    def launch(self, value: LazyBuffer) -> None:
        """Make sure that a value's work has been started. The caller holds the lock."""
        if value.storage is None and value.segment in self._open:
            self.finish(value.segment)

    def flush(self) -> None:
        if self._open:
            with self.lock:
                for segment in list(self._open):
                    self.finish(segment)

    def plan(self, key: PlanKey) -> Plan:
        plan = self._plans.get(key)
        if plan is None:
            plan = self._make_plan(key)
            self._plans.put(key, plan, len(key[0]) + 10 * len(plan.steps))
        return plan

    def finish(self, segment: Segment) -> None:
        """Plan and launch a segment, or resume one that was interrupted."""
        self.resources.errors.caller = segment.caller
        self.resources.runtime.activate()  # Planning loads kernels, so it needs the device too.
        try:
            execution, allocate = segment.execution or self._begin(segment), segment.pool.allocate
            execution.run(allocate)
            results = execution.results()
            if execution.plan.updates:
                results = recovery.updated_results(execution, segment.key, self.plan, allocate)
            for value, result in zip(segment.held, results, strict=True):
                storage, value.layout, value.pending_checks = result
                value.segment, value.storage = None, storage
            segment.held, segment.key, execution.slots = [], None, []
            del self._open[segment]
        finally:
            self.resources.runtime.deactivate()

    def _begin(self, segment: Segment) -> Execution:
        slots, errors = segment.log[1::2], self.resources.errors
        held = [*filter(None, map(operator.call, filter(_is_ref, slots)))]
        key = tuple(segment.log[::2]), tuple([value.slot for value in held]), NO_CANCELLATION
        try:
            plan = self.plan(key)
            if cancellation := recovery.cancellation_for(errors, plan, segment.check_masks):
                key = key[0], key[1], cancellation
                plan = self.plan(key)
        except Exception as error:  # Leaving the ops queued would fail every later flush too.
            reraise_if_signalled(error)
            plan, checks = Plan([], [], []), (errors.fail(error),)
            while held:
                held.pop().pending_checks = checks
        execution = Execution(self.resources, plan, slots, segment.check_masks)
        # One statement, so that Ctrl-C leaves all of it done or none.
        segment.held, segment.key, segment.log, segment.execution = held, key, [], execution
        return execution


def _log_results(
    segment: Segment, entry: tuple[Any, ...], first: LazyBuffer, count: int
) -> list[LazyBuffer]:
    values, logged = [first], [entry, _ref(first)]
    for position in range(1, count):
        value = LazyBuffer(None, None)
        value.segment, value.slot = segment, first.slot + position
        values.append(value)
        logged += None, _ref(value)
    segment.log += logged
    return values
