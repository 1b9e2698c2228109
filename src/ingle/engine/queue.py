"""The lazy queue. Recording an op also builds the key that its plan is found by."""

from __future__ import annotations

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
from ingle.engine.deferred_errors import Caller, PendingChecks
from ingle.engine.execute import Execution, Resources
from ingle.engine.memory import Storage
from ingle.engine.plan import Plan
from ingle.ir.op import Call, Spec

_SOFT_LIMIT = 2 * 6000
_HARD_LIMIT = 2 * _SOFT_LIMIT
_PLAN_CACHE_ENTRIES = 300_000
_ref = weakref.ref


class LazyBuffer:
    """Cube's handle. It has `storage` once it is launched, unless that failed."""

    __slots__ = ("__weakref__", "doubts", "layout", "segment", "slot", "storage")

    def __init__(self, storage: Storage | None, layout: Any, doubts: PendingChecks = ()) -> None:
        self.storage, self.doubts = storage, doubts
        self.layout: Layout = layout
        self.segment: Segment | None = None
        """The segment that computes it, or that last took it as an input."""
        self.slot = 0


class Token:
    """Stands for one kind of entry in a key, where it hashes by identity."""

    __slots__ = ("call", "translate")

    def __init__(
        self,
        translate: Callable[[Translator, list[DagNode]], Sequence[DagNode]],
        call: Call | None = None,
    ) -> None:
        self.translate, self.call = translate, call


PlanKey: TypeAlias = tuple[tuple[Any, ...], tuple[int, ...], Cancellation]
"""Each slot's entry, the slots whose results are still held, and which updates to leave out. An
entry is a layout for an input, a dtype for a scalar, a token with its operands' slots, or `None`
for a further result."""

_COMMIT = Token(lambda translator, inputs: [translator.commits.commit(*inputs)])
_NOTHING = Spec((0,), dtypes.bool_)


class _SpoiledError(Exception):
    """An operand has failed, so the op's results have too."""


class _SharedError(Exception):
    """Another library can write to an operand, so reading it can't be put off."""


class Segment:
    """The ops that one thread has queued since its last flush."""

    __slots__ = ("caller", "doubts", "execution", "first", "held", "key", "log", "pool")

    def __init__(self, first: Token, pool: Any, caller: Caller) -> None:
        self.log: list[Any] = []
        """Each slot's entry, then its storage, its number or a weak reference to its value."""
        self.doubts: dict[PendingChecks, int] = {}
        self.first, self.pool, self.caller = first, pool, caller
        self.execution: Execution | None = None
        self.key: PlanKey | None = None
        self.held: list[LazyBuffer] = []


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
        if caller is None or caller.tenant is not CLIENT.get():
            caller = self._stream.caller = Caller()
        return caller

    def recorder(
        self, token: Token, inputs: Sequence[Spec], results: int, replaces: Mapping[int, int]
    ) -> Kernel:
        """The kernel that queues an op. `replaces` gives the operand that a result updates."""
        kinds = [spec.dtype if spec.scalar else None for spec in inputs]
        lock, stream, admit = self.lock, self._stream, self._admit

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
                            entry.append(admit(segment, operand))  # type: ignore[arg-type]
                except _SpoiledError:
                    olds = [
                        operands[replaces[i]] if i in replaces else None for i in range(results)
                    ]
                    spoiled = [self._failed_result(old, operand.doubts) for old in olds]
                    return spoiled[0] if results == 1 else spoiled
                except _SharedError:
                    del log  # It holds the inputs, which a launch should let go of.
                else:
                    out = LazyBuffer(None, None)
                    out.segment, out.slot = segment, len(log) >> 1
                    if results == 1:
                        log += tuple(entry), _ref(out)
                        return out
                    return _log_results(segment, tuple(entry), out, results)
                return self.record_shared(record, token, operands)

        return record

    def _failed_result(self, old: LazyBuffer | None, doubts: PendingChecks) -> LazyBuffer:
        if old is None:
            return LazyBuffer(None, None, doubts)
        # An empty value carries the failure to the plan, which then leaves the update out.
        failed = LazyBuffer(self.resources.checks.flags, dense(*_NOTHING[:2]), doubts)
        kept: LazyBuffer = self._commit(old, failed)
        return kept

    def _segment_for(self, token: Token) -> Segment:
        segment = self._stream.segment
        if segment and not segment.execution:
            # Cutting where the segment began makes a loop's segments repeat, and their plans too.
            if token is not segment.first and len(segment.log) < _HARD_LIMIT:
                return segment
            self.finish(segment)
        segment = self._stream.segment = Segment(token, self.resources.memory.pool, self.caller)
        self._open[segment] = None
        return segment

    def _admit(self, segment: Segment, value: LazyBuffer) -> int:
        if value.storage is None:
            self.launch(value)
            if value.storage is None:
                raise _SpoiledError
        if self._shared and id(value.storage.block) in self._shared and type(value) is LazyBuffer:
            raise _SharedError
        slot = len(segment.log) >> 1
        segment.log += value.layout, value.storage
        if value.doubts:
            segment.doubts[value.doubts] = segment.doubts.get(value.doubts, 0) | 1 << slot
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
        self.resources.checks.caller = segment.caller
        self.resources.runtime.activate()  # Planning loads kernels, so it needs the device too.
        try:
            self._run(segment)
        finally:
            self.resources.runtime.deactivate()

    def _run(self, segment: Segment) -> None:
        if segment.execution is None:
            self._begin(segment)
        execution = segment.execution
        assert isinstance(execution, Execution)
        execution.run(segment.pool.allocate)
        results = execution.results()
        if execution.plan.updates:
            assert segment.key
            results = recovery.conclude(execution, segment.key, self.plan, segment.pool.allocate)
        for value, result in zip(segment.held, results, strict=True):
            storage, value.layout, value.doubts = result
            value.segment, value.storage = None, storage
        segment.held, segment.key, execution.slots = [], None, []
        del self._open[segment]

    def _begin(self, segment: Segment) -> None:
        slots = segment.log[1::2]
        held = [value for each in slots if type(each) is _ref and (value := each())]
        key = tuple(segment.log[::2]), tuple([value.slot for value in held]), NO_CANCELLATION
        try:
            plan = self.plan(key)
            if failure := recovery.failure_among(self.resources.checks, plan, segment.doubts):
                key = key[0], key[1], failure
                plan = self.plan(key)
        except Exception as error:  # Leaving the ops queued would fail every later flush too.
            reraise_if_signalled(error)
            plan, doubts = Plan([], [], []), (self.resources.checks.fail(error),)
            while held:
                held.pop().doubts = doubts
        execution = Execution(self.resources, plan, slots, segment.doubts)
        # One statement, so that Ctrl-C leaves all of it done or none.
        segment.held, segment.key, segment.log, segment.execution = held, key, [], execution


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
