"""Failures that come to light after the call at fault has returned."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, IngleError
from ingle.core.shapes import out_of_range
from ingle.device.clients import CLIENT
from ingle.engine.memory import Storage
from ingle.engine.runtime import Runtime

MOST_FLAGS = 512
"""More than one kernel can have."""
_MOST_UNREPORTED = 16
_MOST_UNSETTLED_RUNS = 256


class Caller:
    """One thread's use of a device, for one tenant. Its errors are raised to it."""

    __slots__ = ("last_update", "lost_until", "tenant", "thread")

    def __init__(self) -> None:
        self.tenant, self.thread = CLIENT.get(), threading.current_thread()
        self.last_update: PendingChecks = ()
        """If one of these fails, the last update that it launched kept the old value."""
        self.lost_until = -1
        """The last `Check.batch` in which a failure has cost it updates."""

    @property
    def is_current(self) -> bool:
        """A thread that has ended leaves its errors to the others."""
        is_own_thread = self.thread is threading.current_thread() or not self.thread.is_alive()
        return self.tenant is CLIENT.get() and (is_own_thread or self.tenant is not None)


class Check:
    """Whether one launch went well. Every value that depends on it carries it until it passes."""

    __slots__ = ("batch", "caller", "causes", "error", "passed", "reported", "size")

    def __init__(self, caller: Caller, batch: int, size: int = 0) -> None:
        self.caller = caller
        self.batch = batch
        """How many batches of updates the device had launched before it."""
        self.size = size
        self.passed = False
        self.reported = False
        self.error: IngleError | None = None
        self.causes: PendingChecks = ()
        """If it stands for several checks, those that failed."""

    @property
    def is_news(self) -> bool:
        """It has failed, and that has neither been raised nor cost a step yet.

        One bad index fails several checks, so a lost step accounts for all up to its end.
        """
        return any(not c.reported and c.batch > c.caller.lost_until for c in _causes([self]))


PendingChecks: TypeAlias = tuple[Check, ...]
_Masked: TypeAlias = list[tuple[Check, int]]
"""DeferredErrors, each with the bits of a plan that it hangs over."""


class DeferredErrors:
    """Kernels report a bad index to a word of device memory, which the next wait brings back."""

    def __init__(self, runtime: Runtime) -> None:
        self.caller = Caller()
        """Whose ops are being launched."""
        self._runtime = runtime
        self._batch = 0
        self.flags = Storage(runtime.allocate(4 * MOST_FLAGS), 0, self)
        self._words = [self.flags.window(4 * word) for word in range(MOST_FLAGS)]
        self._pending: list[Check] = []
        self._joints: list[tuple[_Masked, dict[int, PendingChecks]]] = []
        """For each run, its unsettled checks, and by bits the one check that stands for those."""
        self._failed: dict[object, list[Check]] = {}
        """By tenant, until they are reported."""
        self._owed: dict[Caller, Check] = {}
        """A failure that cost a caller its updates. They spoil no value, so any read raises it."""
        self._awaited: list[tuple[PendingChecks, Callable[[], None]]] = []
        self.clear_flags()

    def clear_flags(self) -> None:
        self._runtime.write(self.flags, np.zeros(MOST_FLAGS, np.int32))

    def begin(self, sizes: Sequence[int]) -> tuple[list[Check], list[Storage]]:
        """A check and its flag, for each axis size that a launch checks indices against."""
        if len(self._pending) + len(sizes) > MOST_FLAGS:
            self.read(())
        checks = [Check(self.caller, self._batch, size) for size in sizes]
        start = len(self._pending)
        self._pending += checks
        return checks, self._words[start : start + len(sizes)]

    def inherited(
        self, doubts: dict[PendingChecks, int], sources: Sequence[int]
    ) -> list[PendingChecks]:
        """The doubts of a run's outputs, given the bits that each doubt and each output has.

        Which checks an output depends on is worked out only if one of them fails.
        """
        checks = [(c, bits) for some, bits in doubts.items() for c in some if not c.passed]
        if not checks:
            return [()] * len(sources)
        unsettled = [pair for pair in checks if pair[0].error is None]
        in_doubt = functools.reduce(operator.or_, [bits for _, bits in unsettled], 0)
        keys = [each & in_doubt for each in sources]
        joints: dict[int, PendingChecks] = {
            k: (Check(self.caller, self._batch),) for k in set(keys) if k
        }
        if joints:
            self._joints.append((unsettled, joints))
        found = [joints.get(key, ()) for key in keys]
        if failed := [pair for pair in checks if pair[0].error]:
            return [
                _failures(failed, bits) + rest for bits, rest in zip(sources, found, strict=True)
            ]
        return found

    def read(self, requests: Iterable[tuple[Storage, Array]]) -> None:
        """Wait for the device, fill the arrays, and settle every check."""
        if not self._pending:
            self._runtime.read(list(requests))
            return
        flags = np.empty(len(self._pending), np.int32)
        self._runtime.read([*requests, (self.flags, flags)])
        indices = flags.tolist()
        for check, index in zip(self._pending, indices, strict=True):
            if index and not check.error:
                beyond = " or beyond" if index in (-(2**31), 2**31 - 1) else ""
                self.fail(out_of_range(f"{index}{beyond}", check.size), check)
            check.passed = not check.error
        self._settle_joints()
        if any(indices):
            self.clear_flags()
        self._pending, self._joints = [], []
        while self._awaited:
            self.when_failed(*self._awaited.pop())

    def _settle_joints(self) -> None:
        for checks, joints in self._joints:
            failed = [pair for pair in checks if pair[0].error]
            for bits, (joint,) in joints.items():
                if failed and (causes := _failures(failed, bits)):
                    joint.causes, joint.error = causes, causes[0].error
                else:
                    joint.passed = True

    @property
    def has_updates_in_doubt(self) -> bool:
        return bool(self._awaited)

    def settle(self) -> None:
        if self._pending:
            self.read(())

    def settle_if_due(self) -> None:
        is_due = self._runtime.is_synchronous or len(self._joints) >= _MOST_UNSETTLED_RUNS
        if self._pending and is_due:
            self.read(())

    def fail(self, error: BaseException, check: Check | None = None) -> Check:
        check = check or Check(self.caller, self._batch)
        if isinstance(error, IngleError):
            check.error = error.with_traceback(None)  # The frames would hold buffers.
        else:
            check.error = DeviceError(f"a kernel failed on {self._runtime.name}: {error!r}")
            check.error.__cause__ = error
        tenant = check.caller.tenant
        earlier = [c for c in self._failed.get(tenant, ()) if not c.reported]
        self._failed[tenant] = [*earlier, check][:_MOST_UNREPORTED]
        return check

    def failed_among(self, doubts: dict[PendingChecks, int], bits: int) -> _Masked:
        """The failures that hang over any of these bits. It waits for those still unsettled."""
        found = [(c, own) for some, own in doubts.items() if own & bits for c in some]
        if not all(check.passed or check.error for check, _ in found):
            self.read(())
        return [pair for pair in found if pair[0].error]

    def when_failed(self, doubts: PendingChecks, action: Callable[[], None]) -> None:
        """Call `action` as soon as one of the checks is known to have failed."""
        if any(check.error for check in doubts):
            action()
        elif not all(check.passed for check in doubts):
            self._awaited.append((doubts, action))

    def guard_updates(self, doubts: PendingChecks) -> None:
        """The updates just launched kept their old values if one of these checks fails."""
        self.caller.last_update = doubts
        self._batch += 1
        if doubts:
            self.when_failed(doubts, functools.partial(self.owe, self.caller, doubts))

    def owe(self, caller: Caller, doubts: PendingChecks, again: bool = False) -> None:
        """Have the caller's next read raise these failures, which have cost it updates."""
        for check in _causes(doubts):
            check.reported &= not again
            check.caller.lost_until = max(check.caller.lost_until, check.batch)
            if not check.reported and (caller not in self._owed or self._owed[caller].reported):
                self._owed[caller] = check

    def raise_failure(self, checks: Iterable[Check]) -> None:
        """Raise the first failure. It stands for all that the caller has had so far."""
        if failed := _causes(checks):
            known = [*self._failed.get(CLIENT.get(), ()), *self._owed.values()]
            for check in (*failed, *(each for each in known if each.caller.is_current)):
                check.reported = True
            error = failed[0].error
            assert error is not None
            raise type(error)(*error.args) from error.__cause__

    def raise_owed(self) -> None:
        if self._owed:
            owed = [self._owed.pop(caller) for caller in list(self._owed) if caller.is_current]
            self.raise_failure(check for check in owed if not check.reported)

    def raise_unreported(self) -> None:
        self.raise_owed()
        failed = self._failed.pop(CLIENT.get(), [])
        self.raise_failure(check for check in failed if not check.reported)


def _causes(checks: Iterable[Check]) -> list[Check]:
    """The launches behind those of the checks that have failed."""
    return [cause for check in checks if check.error for cause in check.causes or (check,)]


def _failures(failed: _Masked, sources: int) -> PendingChecks:
    """The launches behind those failed checks that hang over any of these bits."""
    causes = _causes(check for check, bits in failed if bits & sources)
    return tuple(dict.fromkeys(causes))[:_MOST_UNREPORTED]
