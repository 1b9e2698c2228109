"""The lazy queue. Recording an op also builds the key that its plan is found by."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingle.compiler.layout import dense
from ingle.compiler.schedule.commits import NO_CANCELLATION
from ingle.core import dtypes
from ingle.core.signals import reraise_if_signalled
from ingle.device.backend import Kernel, Resizable
from ingle.device.clients import CLIENT
from ingle.engine import recovery
from ingle.engine.deferred_errors import Caller, PendingChecks
from ingle.engine.execute import Execution, Resources
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.pieces import Pieces
from ingle.engine.plan import empty_plan
from ingle.engine.plan_cache import PlanCache
from ingle.engine.segment import HARD_LIMIT, SOFT_LIMIT, Segment, Weight
from ingle.engine.tokens import PlanKey, Token
from ingle.ir.op import Sizes, Spec

_new, _ref = object.__new__, weakref.ref
_is_ref = _ref.__instancecheck__


_COMMIT = Token(
    lambda translator, inputs, sizes: [translator.commits.commit(*inputs)], updates=True
)
_NO_PLAN = empty_plan()
_NOTHING = Spec((0,), dtypes.bool_)


class _Stream(threading.local):
    segment: Segment | None = None
    caller: Caller | None = None


class Queue:
    """Each thread has its own segment. One lock covers them all, and the device."""

    record_shared: Callable[[Kernel, Token, Sizes, Sequence[Any]], Any]

    def __init__(self, resources: Resources, plans: PlanCache) -> None:
        self.resources, self.plans = resources, plans
        self._shared = resources.backend.shared
        self.lock = resources.runtime.new_lock()
        self._stream = _Stream()
        self.open: dict[Segment, None] = {}
        """The segments that are still to be launched."""
        self.inspectors: list[object] = []
        """While there are any, such as profiles, all work is planned as if it were to repeat."""
        self.pieces = Pieces(resources, plans, self.finish)
        self._commit = self.recorder(_COMMIT, [_NOTHING] * 2, 1, {})(())
        if hasattr(os, "register_at_fork"):
            release = self.lock.release
            os.register_at_fork(
                before=self.lock.acquire, after_in_parent=release, after_in_child=self._after_fork
            )

    def _after_fork(self) -> None:
        self.lock._at_fork_reinit()

    @property
    def caller(self) -> Caller:
        caller = self._stream.caller
        if caller is None or caller.client is not CLIENT.get():
            caller = self._stream.caller = Caller()
        return caller

    def recorder(
        self,
        token: Token,
        inputs: Sequence[Spec],
        results: int,
        replaces: Mapping[int, int],
        weight: int = Weight.LARGE,
    ) -> Resizable:
        """The kernel that queues an op. `replaces` gives the operand that a result updates."""
        kinds = [spec.dtype if spec.scalar else None for spec in inputs]
        lock, stream, shared, has_scalars = self.lock, self._stream, self._shared, any(kinds)
        weight, later_results, is_commit = int(weight), range(1, results), token.is_commit

        # Every op on a compiled device comes through here, so the common cases are written out.
        def with_sizes(sizes: Sizes) -> Kernel:
            def record(*operands: Any) -> Any:
                with lock:
                    segment = stream.segment
                    if segment is None or segment.execution or len(segment.log) > segment.limit:
                        segment = self._segment_for(token)
                    if weight > segment.weight:
                        segment.weight = weight
                    log = segment.log
                    entry: list[Any] = [token]
                    for x in operands:
                        if has_scalars and (kind := kinds[len(entry) - 1]):
                            entry.append(len(log) // 3)
                            log += kind, x, ()
                        elif x.segment is segment:
                            entry.append(x.slot)
                        elif x.storage is None or shared or x.pending_checks:
                            if not self._is_ready(x):
                                del log  # It would keep the inputs alive through a launch.
                                return unqueued(x, sizes, operands)
                            entry.append(segment.slot_of(x))
                        else:
                            slot = len(log) // 3
                            log += x.layout.form, x.storage, x.layout.sizes
                            x.segment, x.slot = segment, slot
                            entry.append(slot)
                    if is_commit and segment.caller.loop:
                        segment.limit = 0
                    out = _new(LazyBuffer)
                    out.storage = out.layout = out.array = None  # type: ignore[assignment]
                    out.pending_checks, out.segment, out.slot = (), segment, len(log) // 3
                    if not later_results:
                        log += tuple(entry), _ref(out), sizes
                        return out
                    values, logged = [out], [tuple(entry), _ref(out), sizes]
                    for position in later_results:
                        values.append(later := _new(LazyBuffer))
                        later.storage = later.layout = later.array = None  # type: ignore[assignment]
                        later.pending_checks, later.segment = (), segment
                        later.slot = out.slot + position
                        logged += None, _ref(later), ()
                    log += logged
                    return values

            return record

        def unqueued(x: LazyBuffer, sizes: Sizes, operands: Sequence[Any]) -> Any:
            if x.storage is None:
                return self._poisoned(operands, results, replaces, x.pending_checks)
            return self.record_shared(with_sizes(sizes), token, sizes, operands)

        return with_sizes

    def _poisoned(
        self,
        operands: Sequence[Any],
        count: int,
        replaces: Mapping[int, int],
        checks: PendingChecks,
    ) -> Any:
        olds = [operands[replaces[i]] if i in replaces else None for i in range(count)]
        results = [self._poisoned_result(old, checks) for old in olds]
        return results[0] if count == 1 else results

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
            if len(segment.log) <= SOFT_LIMIT:
                if token.is_commit or not self.launch_statement(segment):
                    return segment
            # Cut at the op that began the segment, so that a loop repeats its keys.
            elif token is not segment.first_token and len(segment.log) < HARD_LIMIT:
                return segment
            else:
                self.finish(segment)
        segment = self._stream.segment = Segment(token, self.resources.memory.pool, self.caller)
        self.open[segment] = None
        return segment

    def launch_statement(self, segment: Segment) -> bool:
        """Launch a loop's statement, once its target has let go of the old value. Hold the lock."""
        caller, segment.limit = segment.caller, SOFT_LIMIT
        if not (caller.loop and segment.log and self.pieces.may_launch_statements(segment)):
            return False
        caller.loop = hash((caller.loop[0], *segment.log[2::3])), caller.loop[1] + 1
        self.finish(segment)
        return True

    def _is_ready(self, value: LazyBuffer) -> bool:
        """Whether a value from outside the segment can be its input.

        A poisoned one can't, nor one that another library can write to before it is read.
        """
        self.launch(value)
        if value.storage is None:
            return False
        return value.is_read_now or id(value.storage.block) not in self._shared

    def launch(self, value: LazyBuffer) -> None:
        """Make sure that a value's work has been started. The caller holds the lock."""
        if value.storage is None and value.segment in self.open:
            self.finish(value.segment)

    def flush(self) -> None:
        if self.open:
            with self.lock:
                for segment in list(self.open):
                    if segment.caller.loop:
                        self.pieces.end_loop(segment.caller)
                    self.finish(segment)

    def finish(self, segment: Segment) -> None:
        """Plan and launch a segment, or resume one that was interrupted."""
        self.resources.errors.caller = segment.caller
        self.resources.runtime.activate()  # Planning loads kernels, so it needs the device too.
        try:
            execution = segment.execution or self._begin(segment)
            execution.run(segment.pool)
            results = execution.results()
            if execution.plan.updates:
                results = recovery.updated_results(
                    execution,
                    segment.key,
                    lambda key: self.plans.get(key, segment.sizes),
                    segment.pool,
                )
            for value, result in zip(segment.held, results, strict=True):
                storage, value.layout, value.pending_checks = result
                value.segment, value.storage = None, storage
            segment.held, segment.key, segment.sizes, execution.slots = [], None, (), []
            self.open.pop(segment, None)
            execution.plan = _NO_PLAN  # Each input holds the segment, and a dataset has many.
        finally:
            self.resources.runtime.deactivate()

    def _begin(self, segment: Segment) -> Execution:
        slots, errors = segment.log[1::3], self.resources.errors
        held = [*filter(None, map(operator.call, filter(_is_ref, slots)))]
        key = tuple(segment.log[::3]), tuple([value.slot for value in held]), NO_CANCELLATION
        sizes = segment.sizes = tuple(segment.log[2::3])
        try:
            plan = self.plans.find(key, sizes)
            if plan is None and self._ran_in_pieces(segment, key, held):
                plan, held = empty_plan(), []
            plan = plan or self.plans.get(key, sizes)
            if cancellation := recovery.cancellation_for(errors, plan, segment.check_masks):
                key = key[0], key[1], cancellation
                plan = self.plans.get(key, sizes)
        except Exception as error:  # Leaving the ops queued would fail every later flush too.
            reraise_if_signalled(error)
            plan, checks = empty_plan(), (errors.fail(error),)
            while held:
                held.pop().pending_checks = checks
        execution = Execution(self.resources, plan, slots, segment.check_masks)
        # One statement, so that Ctrl-C leaves all of it done or none.
        segment.held, segment.key, segment.log, segment.execution = held, key, [], execution
        return execution

    def _ran_in_pieces(self, segment: Segment, key: PlanKey, held: list[LazyBuffer]) -> bool:
        if segment.is_planned or self.inspectors:
            return False
        results = self.pieces.results(segment, key, segment.sizes)
        if results is None:
            return False
        for value, result in zip(held, results, strict=True):
            value.layout, value.segment, value.storage = result.layout, None, result.storage
        return True
