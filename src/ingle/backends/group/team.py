"""The members of a group that this process drives."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

from ingle.backend import registry
from ingle.backend.base import Backend, Handle, Kernel
from ingle.backends.group.pieces import Program, traced
from ingle.core.dtypes import Number
from ingle.core.promotion import number_converter
from ingle.ir import ops
from ingle.ir.op import Spec

T = TypeVar("T")


class Member(NamedTuple):
    rank: int
    """Its place in the whole group."""
    slot: int
    """Its place among this process's members, and so in a value's parts."""
    backend: Backend

    def run(
        self, program: Program, handles: Sequence[Handle], specs: Sequence[Spec], **attrs: Any
    ) -> Handle:
        return _kernel(self.backend, program, *specs, **attrs)(*handles)

    def fill(self, spec: Spec, value: Number) -> Handle:
        return _filler(self.backend, spec)(number_converter(spec.dtype)(value))


@functools.lru_cache(maxsize=4096)
def _kernel(backend: Backend, program: Program, *specs: Spec, **attrs: Any) -> Kernel:
    return backend.prepare_graph(traced(program, *specs, **attrs))


@functools.lru_cache(maxsize=4096)
def _filler(backend: Backend, spec: Spec) -> Kernel:
    return backend.kernel_for(ops.full.call(Spec((), spec.dtype, True), shape=spec.shape))


class Team:
    """All of a group's members if it lives in one process, and this rank's one under MPI."""

    def __init__(self, backends: Sequence[Backend], first_rank: int, size: int) -> None:
        self.size = size
        self.members = [Member(first_rank + i, i, backend) for i, backend in enumerate(backends)]
        self.backends = list(dict.fromkeys(backends))
        """Each device once, however often it is a member."""
        self._one_per_device = [self.members[backends.index(each)] for each in self.backends]
        self._device_numbers = [self.backends.index(each) for each in backends]
        # Cube only queues work, so its members run side by side without threads.
        self._computes_in_the_call = registry.provider(backends[0].selector.name).backend != "cube"

    @property
    def is_whole(self) -> bool:
        """Whether every member of the group is in this process."""
        return len(self.members) == self.size

    def each(self, task: Callable[[Member], T], heavy: bool = False) -> list[T]:
        """Run a task for each member; `heavy` ones are worth a hand-off to other threads."""
        return self._run(task, self.members, heavy)

    def alike(self, task: Callable[[Member], T], heavy: bool = False) -> list[T]:
        """`each`, for a result that is the same everywhere. A repeated device computes it once."""
        results = self._run(task, self._one_per_device, heavy)
        return [results[number] for number in self._device_numbers]

    def _run(self, task: Callable[[Member], T], members: list[Member], heavy: bool) -> list[T]:
        if not (heavy and self._computes_in_the_call and len(members) > 1):
            return [task(member) for member in members]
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
