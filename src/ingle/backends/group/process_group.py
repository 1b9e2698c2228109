"""The members of a group that this process drives."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from ingle.backends.group.failures import DeferredErrors, raise_failed
from ingle.backends.group.member import Member
from ingle.core import dtypes
from ingle.core.signals import reraise_if_signalled
from ingle.device import registry
from ingle.device.backend import Backend, Handle, Kernel
from ingle.ir.commit import commit
from ingle.ir.op import Spec

T = TypeVar("T")


class ProcessGroup:
    """All of a group's members if it lives in one process, and this rank's one under MPI."""

    def __init__(self, backends: Sequence[Backend], first_rank: int, size: int) -> None:
        self.size = size
        self.is_local = len(backends) == size
        """Whether every member of the group is in this process."""
        self.has_diverged = False
        """Whether ranks have worked on different parts since they last checked for errors."""
        self._errors = None if self.is_local else DeferredErrors()
        self.members = [
            Member(first_rank + i, i, backend, self._errors) for i, backend in enumerate(backends)
        ]
        self.backends = list(dict.fromkeys(backends))
        """Each device once, however often it is a member."""
        self._one_per_device = [self.members[backends.index(each)] for each in self.backends]
        self._device_numbers = [self.backends.index(each) for each in backends]
        # Cube only queues work, so its members run side by side without threads.
        self.is_eager = registry.provider(backends[0].selector.name).backend != "cube"
        self.defers_errors = not self.is_local or any(each.defers_errors for each in backends)

    def launch(self) -> None:
        """Start every member's queued ops.

        A lazy device skips an op whose result is unused, and its index check too, unless an update
        follows. So each gets a dummy update, whose result stays alive through the flush.
        """
        held = [update() for update in self._dummy_updates]
        for backend in self.backends:
            backend.flush()
        del held

    @functools.cached_property
    def _dummy_updates(self) -> list[Kernel]:
        flag = np.zeros((), bool)
        call = commit.call(*[Spec((), dtypes.bool_)] * 2)
        return [
            functools.partial(backend.kernel_for(call), *[backend.upload(flag)] * 2)
            for backend in self.backends
            if backend.defers_errors
        ]

    def check(self, parts: Sequence[Sequence[Handle]] = ()) -> None:
        """Raise if one of these values' parts has failed, or any op whose error is unreported."""
        try:
            if self._errors:
                self._errors.raise_unreported()
                raise_failed(part for each in parts for part in each)
            self.launch()  # Every member starts before any is waited for.
            for backend in self.backends:
                slots = [member.slot for member in self.members if member.backend is backend]
                backend.check([each[slot] for each in parts for slot in slots])
        except Exception as error:
            self.mark_reported(error)
            raise

    def mark_reported(self, error: Exception) -> None:
        """Discard the other pending errors: one op may have failed on every member."""
        reraise_if_signalled(error)
        if self._errors:
            self._errors.forget()
        for backend in self.backends:
            try:
                backend.check(())
            except Exception as other:
                reraise_if_signalled(other)

    def each(self, task: Callable[[Member], T], heavy: bool = False) -> list[T]:
        """Run a task for each member; `heavy` ones are worth a hand-off to other threads."""
        self.has_diverged = True
        return self._run(task, self.members, heavy)

    def each_device(self, task: Callable[[Member], T], heavy: bool = False) -> list[T]:
        """`each`, for a replicated result. A device that is several members computes it once."""
        results = self._run(task, self._one_per_device, heavy)
        return [results[number] for number in self._device_numbers]

    def _run(self, task: Callable[[Member], T], members: list[Member], heavy: bool) -> list[T]:
        if not (heavy and self.is_eager and len(members) > 1):
            try:
                return [task(member) for member in members]
            except Exception as error:  # A copy between lazy devices raises their deferred errors.
                self.mark_reported(error)
                raise
        others = [_workers().submit(task, member) for member in members[1:]]
        try:
            first = task(members[0])
        finally:
            wait(others)
        return [first, *[each.result() for each in others]]


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="ingle-group")


if hasattr(os, "register_at_fork"):  # A forked child has the pool, but none of its threads.
    os.register_at_fork(after_in_child=_workers.cache_clear)
