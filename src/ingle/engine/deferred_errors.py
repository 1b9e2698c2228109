"""Deferred errors: failures that come to light after the op at fault has returned.

A launch that may fail gets a `Check`, which is pending until the host waits for the device. That
settles it, as passed or failed. Each value carries the pending checks that it depends on. If one
fails, the value is poisoned: reading it raises the error.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, IngleError
from ingle.core.shapes import out_of_range
from ingle.device.clients import CLIENT
from ingle.engine.memory import Storage
from ingle.engine.runtime import Runtime

MOST_FLAGS = 512
"""How many index checks may be pending at once. One kernel never has this many."""
_MOST_UNREPORTED = 16
_MOST_UNSETTLED_RUNS = 256
_has_passed = operator.attrgetter("passed")


class Caller:
    """Who queued an op, and so gets its errors: a thread, working for one client of a server."""

    __slots__ = ("cancelled_through", "client", "last_update_checks", "loop", "thread")

    def __init__(self) -> None:
        self.client, self.thread = CLIENT.get(), threading.current_thread()
        self.last_update_checks: PendingChecks = ()
        """The checks that guard its last update. If one fails, that update kept the old value."""
        self.cancelled_through = -1
        """The last `Check.batch` in which a failure of its own has cancelled updates."""
        self.loop: tuple[int, int] | None = None
        """While its statements are launched one by one: a hash of those so far, and their count."""

    @property
    def is_current(self) -> bool:
        """Whether its errors are the current thread's to raise, as those of an ended thread are."""
        is_own_thread = self.thread is threading.current_thread() or not self.thread.is_alive()
        return self.client is CLIENT.get() and (is_own_thread or self.client is not None)


class Check:
    """The outcome of one index check or one launch, or a summary of several such."""

    __slots__ = ("batch", "caller", "causes", "error", "passed", "reported", "size")

    def __init__(self, caller: Caller, batch: int, size: int = 0) -> None:
        self.caller = caller
        self.batch = batch
        """How many batches of updates the device had launched before it."""
        self.size = size
        """The axis size that indices are checked against, for the error message."""
        self.passed = False
        self.reported = False
        self.error: IngleError | None = None
        self.causes: PendingChecks = ()
        """For a summary, the checks behind it that failed."""

    @property
    def is_new_failure(self) -> bool:
        """Whether it has failed, and has neither been raised nor cancelled an update yet.

        One bad index fails several checks, so a cancelled batch accounts for all up to its end.
        """
        return any(not c.reported and c.batch > c.caller.cancelled_through for c in _causes([self]))


PendingChecks: TypeAlias = tuple[Check, ...]
CheckMasks: TypeAlias = dict[PendingChecks, int]
"""The checks of one run, each with the bits of the plan's dependency masks that it can poison."""
_Masked: TypeAlias = list[tuple[Check, int]]
"""`CheckMasks`, one check at a time."""
_Summaries: TypeAlias = dict[int, PendingChecks]
RunSummaries: TypeAlias = tuple[_Masked, _Summaries]
"""A run's pending checks, and by dependency mask the summary of those."""


class Run(NamedTuple):
    """A static plan's index checks. It may have hundreds, so each is made only if one fails."""

    first_flag: int
    sizes: Sequence[int]
    bits: Sequence[int]
    summaries: _Summaries
    caller: Caller
    batch: int


class DeferredErrors:
    """A device's checks. A kernel writes a bad index to its flag, a word that each wait reads."""

    def __init__(self, runtime: Runtime) -> None:
        self.caller = Caller()
        """Whose ops are being launched."""
        self._runtime = runtime
        self._batch = self.failures = 0
        self.flags = Storage(runtime.allocate(4 * MOST_FLAGS), 0, self)
        self._flag_words = [self.flags.window(4 * word) for word in range(MOST_FLAGS)]
        self._pending: list[Check | None] = []
        """By flag. Those of `_runs` are `None`."""
        self._runs: list[Run] = []
        self._summaries: list[RunSummaries] = []
        self._failed: dict[object, list[Check]] = {}
        """By client, the failures that are still to be raised."""
        self.due: dict[Caller, Check] = {}
        """Failures that cancelled an update. No value is poisoned, so the next read raises them."""
        self._callbacks: list[tuple[PendingChecks, Callable[[], None]]] = []
        self.clear_flags()

    def clear_flags(self) -> None:
        self._runtime.write(self.flags, np.zeros(MOST_FLAGS, np.int32))

    def begin(self, sizes: Sequence[int]) -> tuple[list[Check], list[Storage]]:
        """A check and its flag, for each axis size that a launch checks indices against."""
        if len(self._pending) + len(sizes) > MOST_FLAGS:
            self._free_flags()
        checks = [Check(self.caller, self._batch, size) for size in sizes]
        start = len(self._pending)
        self._pending += checks
        return checks, self._flag_words[start : start + len(sizes)]

    def begin_run(
        self, sizes: Sequence[int], bits: Sequence[int], masks: Iterable[int]
    ) -> tuple[_Summaries, Storage]:
        """`begin` and `propagate` in one: a summary for each mask of `bits`, and the first flag."""
        if len(self._pending) + len(sizes) > MOST_FLAGS:
            self._free_flags()
        start, caller, batch = len(self._pending), self.caller, self._batch
        summaries: _Summaries = {mask: (Check(caller, batch),) for mask in masks}
        self._pending += [None] * len(sizes)
        self._runs.append(Run(start, sizes, bits, summaries, caller, batch))
        return summaries, self._flag_words[start]

    def propagate(self, masks: CheckMasks, outputs: Sequence[int]) -> list[PendingChecks]:
        """The pending checks of a run's outputs, given each output's dependency mask.

        An output gets one summary check, whose causes are worked out only if something fails.
        """
        pairs = masks and [(c, bits) for cs, bits in masks.items() for c in cs if not c.passed]
        if not pairs:
            return [()] * len(outputs)
        unsettled = [pair for pair in pairs if pair[0].error is None]
        unsettled_bits = union([bits for _, bits in unsettled])
        keys = [each & unsettled_bits for each in outputs]
        summaries: _Summaries = {k: (Check(self.caller, self._batch),) for k in set(keys) if k}
        if summaries:
            self._summaries.append((unsettled, summaries))
        found = [summaries.get(key, ()) for key in keys]
        if failed := [pair for pair in pairs if pair[0].error]:
            return [_failures(failed, m) + rest for m, rest in zip(outputs, found, strict=True)]
        return found

    def read(self, requests: Iterable[tuple[Storage, Array]]) -> None:
        """Wait for the device, fill the arrays, and settle every check."""
        if not self._pending:
            self._runtime.read(list(requests))
            return
        flags = np.empty(len(self._pending), np.int32)
        self._runtime.read([*requests, (self.flags, flags)])
        indices = flags.tolist()
        self._resolve(indices, self._pending, self._runs, self._summaries)
        if any(indices):
            self.clear_flags()
        self._pending, self._runs, self._summaries = [], [], []
        self._run_callbacks()

    def _free_flags(self) -> None:
        self.read(())

    def _run_callbacks(self) -> None:
        """Latest first. Those whose checks are still pending go back on the list."""
        for position in reversed(range(len(self._callbacks))):
            checks, action = self._callbacks[position]
            if all(map(_has_passed, checks)):
                del self._callbacks[position]
            elif any(check.error for check in checks):
                del self._callbacks[position]
                action()

    def _resolve(
        self,
        indices: Sequence[int],
        pending: list[Check | None],
        runs: list[Run],
        summaries: list[RunSummaries],
    ) -> None:
        """Settle some checks, given what their flags hold."""
        if any(indices):
            while runs:  # Each goes to the front, since later summaries may rest on its own.
                start, sizes, bits, own, caller, batch = runs.pop()
                checks = [Check(caller, batch, size) for size in sizes]
                pending[start : start + len(checks)] = checks
                summaries.insert(0, (list(zip(checks, bits, strict=True)), own))
            self._report(indices, pending)
        for check in filter(None, pending):
            check.passed = not check.error
        for run in runs:
            for (summary,) in run.summaries.values():
                summary.passed = True
        self._settle_summaries(summaries)

    def _report(self, indices: Sequence[int], pending: Sequence[Check | None]) -> None:
        """Fail the checks whose flags hold a bad index."""
        for check, index in zip(pending, indices, strict=True):
            if check and index and not check.error:
                beyond = " or beyond" if index in (-(2**31), 2**31 - 1) else ""
                self.fail(out_of_range(f"{index}{beyond}", check.size), check)

    def _settle_summaries(self, of_runs: Sequence[RunSummaries]) -> None:
        for checks, summaries in of_runs:
            failed = [pair for pair in checks if pair[0].error]
            for bits, (summary,) in summaries.items():
                if failed and (causes := _failures(failed, bits)):
                    summary.causes, summary.error = causes, causes[0].error
                else:
                    summary.passed = True

    @property
    def has_pending_updates(self) -> bool:
        return bool(self._callbacks)

    def settle(self) -> None:
        if self._pending:
            self.read(())

    def settle_if_due(self) -> None:
        is_due = (
            self._runtime.is_synchronous
            or len(self._summaries) + len(self._runs) >= _MOST_UNSETTLED_RUNS
        )
        if self._pending and is_due:
            self._free_flags()

    def fail(self, error: BaseException, check: Check | None = None) -> Check:
        check = check or Check(self.caller, self._batch)
        self.failures += 1
        if isinstance(error, IngleError):
            check.error = error.with_traceback(None)  # Its frames would keep buffers alive.
        else:
            check.error = DeviceError(f"a kernel failed on {self._runtime.name}: {error!r}")
            check.error.__cause__ = error
        client = check.caller.client
        earlier = [c for c in self._failed.get(client, ()) if not c.reported]
        self._failed[client] = [*earlier, check][:_MOST_UNREPORTED]
        return check

    def has_failed(self, caller: Caller) -> bool:
        return caller.client in self._failed

    def forget(self, caller: Caller) -> bool:
        """Drop the failures of a caller that has a client of its own. Whether there were any."""
        self.due.pop(caller, None)
        return self._failed.pop(caller.client, None) is not None

    def failed_among(self, masks: CheckMasks, bits: int) -> _Masked:
        """The failed checks that poison any of these bits. It waits for those still pending.

        Where it can't, the results carry the pending checks on, and are poisoned if those fail.
        """
        found = [(c, mask) for checks, mask in masks.items() if mask & bits for c in checks]
        if not all(check.passed or check.error for check, _ in found) and self._runtime.can_wait():
            self.read(())
        return [pair for pair in found if pair[0].error]

    def when_failed(self, checks: PendingChecks, action: Callable[[], None]) -> None:
        """Call `action` as soon as one of the checks is known to have failed."""
        is_pending = False
        for check in checks:  # Every training step calls this, and a loop is the quickest form.
            if check.error:
                action()
                return
            is_pending |= not check.passed
        if is_pending:
            self._callbacks.append((checks, action))

    def guard_updates(self, checks: PendingChecks) -> None:
        """Note that the updates just launched keep their old values if one of `checks` fails."""
        self.caller.last_update_checks = checks
        self._batch += 1
        if checks:
            self.when_failed(checks, functools.partial(self.defer_raise, self.caller, checks))

    def defer_raise(self, caller: Caller, checks: PendingChecks, again: bool = False) -> None:
        """Make the caller's next read raise these failures; with `again`, even reported ones."""
        for check in _causes(checks):
            check.reported &= not again
            check.caller.cancelled_through = max(check.caller.cancelled_through, check.batch)
            if not check.reported and (caller not in self.due or self.due[caller].reported):
                self.due[caller] = check

    def raise_failure(self, checks: Iterable[Check]) -> None:
        """Raise the first failure among `checks`, and mark all of the caller's as reported."""
        if checks and (failed := _causes(checks)):
            known = [*self._failed.get(CLIENT.get(), ()), *self.due.values()]
            for check in (*failed, *(each for each in known if each.caller.is_current)):
                check.reported = True
            error = failed[0].error
            assert error is not None
            raise type(error)(*error.args) from error.__cause__

    def raise_cancelled(self) -> None:
        if self.due:
            due = [self.due.pop(caller) for caller in list(self.due) if caller.is_current]
            self.raise_failure(check for check in due if not check.reported)

    def raise_unreported(self) -> None:
        self.raise_cancelled()
        failed = self._failed.pop(CLIENT.get(), [])
        self.raise_failure(check for check in failed if not check.reported)


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def _causes(checks: Iterable[Check]) -> list[Check]:
    """The failed ones among `checks`, with each summary replaced by its causes."""
    return [cause for check in checks if check.error for cause in check.causes or (check,)]


def _failures(failed: _Masked, mask: int) -> PendingChecks:
    """The causes of those failed checks that poison any bit of `mask`."""
    causes = _causes(check for check, bits in failed if bits & mask)
    return tuple(dict.fromkeys(causes))[:_MOST_UNREPORTED]
