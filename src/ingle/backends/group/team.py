"""The members of a group that this process drives."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ingle.backends.group.failures import DeferredErrors, raise_failed
from ingle.backends.group.pieces import Program
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, Number
from ingle.core.promotion import number_converter
from ingle.core.signals import reraise_if_signalled
from ingle.device import registry
from ingle.device.backend import Backend, Handle, Kernel
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Spec
from ingle.tensor.tracer import trace

T = TypeVar("T")


class Member(NamedTuple):
    rank: int
    """Its place in the whole group."""
    slot: int
    """Its place among this process's members, and so in a value's parts."""
    backend: Backend
    errors: DeferredErrors | None = None
    """Under MPI, where the other ranks can't see an op fail."""

    def guarded(self, kernel: Kernel, results: int = 1, is_alike: bool = False) -> Kernel:
        return self.errors.guard(kernel, results, is_alike) if self.errors else kernel

    def upload(self, array: Array) -> Handle:
        return self.guarded(self.backend.upload)(array)

    def run(
        self, program: Program, handles: Sequence[Handle], specs: Sequence[Spec], **attrs: Any
    ) -> Handle:
        return self.guarded(_kernel(self.backend, program, *specs, **attrs))(*handles)

    def fill(self, spec: Spec, value: Number) -> Handle:
        return self.guarded(_filler(self.backend, spec))(number_converter(spec.dtype)(value))


@cached
def _kernel(backend: Backend, program: Program, *specs: Spec, **attrs: Any) -> Kernel:
    return backend.prepare_graph(trace(program, *specs, **attrs))


@cached
def _filler(backend: Backend, spec: Spec) -> Kernel:
    return backend.kernel_for(ops.full.call(Spec((), spec.dtype, True), shape=spec.shape))


class Team:
    """All of a group's members if it lives in one process, and this rank's one under MPI."""

    def __init__(self, backends: Sequence[Backend], first_rank: int, size: int) -> None:
        self.size = size
        self.is_whole = len(backends) == size
        """Whether every member of the group is in this process."""
        self.has_own_work = False
        """Whether members have worked on different parts since the ranks last compared notes."""
        self._errors = None if self.is_whole else DeferredErrors()
        self.members = [
            Member(first_rank + i, i, backend, self._errors) for i, backend in enumerate(backends)
        ]
        self.backends = list(dict.fromkeys(backends))
        """Each device once, however often it is a member."""
        self._one_per_device = [self.members[backends.index(each)] for each in self.backends]
        self._device_numbers = [self.backends.index(each) for each in backends]
        # Cube only queues work, so its members run side by side without threads.
        self.is_eager = registry.provider(backends[0].selector.name).backend != "cube"
        self.defers_errors = not self.is_whole or any(each.defers_errors for each in backends)

    def launch(self) -> None:
        """Flush. Cube tests an index whose result is unused only if an update follows it."""
        held = [update() for update in self._empty_updates]
        for backend in self.backends:
            backend.flush()
        del held

    @functools.cached_property
    def _empty_updates(self) -> list[Kernel]:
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
        """One error stands for all the failures so far, as an op may fail on every member."""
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
        self.has_own_work = True
        return self._run(task, self.members, heavy)

    def alike(self, task: Callable[[Member], T], heavy: bool = False) -> list[T]:
        """`each`, for a result that is the same everywhere. A repeated device computes it once."""
        results = self._run(task, self._one_per_device, heavy)
        return [results[number] for number in self._device_numbers]

    def _run(self, task: Callable[[Member], T], members: list[Member], heavy: bool) -> list[T]:
        if not (heavy and self.is_eager and len(members) > 1):
            try:
                return [task(member) for member in members]
            except Exception as error:  # A copy between lazy devices brings a failure to light.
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
