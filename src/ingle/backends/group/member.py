"""One device of a group, and the local work that resharding asks of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.backends.group import shards
from ingle.backends.group.failures import DeferredErrors
from ingle.backends.group.layouts import Split, part_of
from ingle.core.cache import cached
from ingle.core.dtypes import Array, Number
from ingle.core.promotion import number_converter
from ingle.device.backend import Backend, Handle, Kernel
from ingle.ir import ops
from ingle.ir.op import Spec
from ingle.tensor.tracer import trace


class Member(NamedTuple):
    rank: int
    """Its place in the whole group."""
    slot: int
    """Its place among this process's members, and so in a value's parts."""
    backend: Backend
    errors: DeferredErrors | None = None
    """Set under MPI, where an error must wait until every rank can raise it."""

    def guarded(self, kernel: Kernel, results: int = 1, is_replicated: bool = False) -> Kernel:
        return self.errors.guard(kernel, results, is_replicated) if self.errors else kernel

    def run(
        self, function: Kernel, handles: Sequence[Handle], specs: Sequence[Spec], **attrs: Any
    ) -> Handle:
        """Run a function of tensors on handles. It is traced once for each signature."""
        return self.guarded(_traced(self.backend, function, *specs, **attrs))(*handles)

    def upload(self, array: Array) -> Handle:
        return self.guarded(self.backend.upload)(array)

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        return handle if source is self.backend else self.backend.receive(source, handle, spec)

    def fill(self, spec: Spec, value: Number) -> Handle:
        return self.guarded(_filler(self.backend, spec))(number_converter(spec.dtype)(value))

    def shard(self, whole: Handle, spec: Spec, split: Split, rank: int) -> Handle:
        """The shard of a whole value that belongs to `rank`. It may be a view."""
        span = split.span(rank)
        return self.run(
            shards.cut, [whole], [spec], axis=split.axis, blocks=split.blocks, span=span
        )

    def all_shards(self, whole: Handle, spec: Spec, split: Split) -> list[Handle]:
        return [self.shard(whole, spec, split, rank) for rank in range(len(split.sizes))]

    def copy_own_shard(self, whole: Handle, spec: Spec, split: Split) -> Handle:
        """A copy, unlike a view, doesn't keep the rest of the value alive."""
        view = self.shard(whole, spec, split, self.rank)
        return self.guarded(self.backend.copy)(view, part_of(spec, split, self.rank))

    def join(self, parts: Sequence[Handle], specs: Sequence[Spec], split: Split) -> Handle:
        return self.run(shards.join, parts, specs, axis=split.axis, blocks=split.blocks)


@cached
def _traced(backend: Backend, function: Kernel, *specs: Spec, **attrs: Any) -> Kernel:
    return backend.prepare_graph(trace(function, *specs, **attrs))


@cached
def _filler(backend: Backend, spec: Spec) -> Kernel:
    return backend.kernel_for(ops.full.call(Spec((), spec.dtype, True), shape=spec.shape))
