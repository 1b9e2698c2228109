"""The backend itself: each op picks its strategy at run time, by its operands' layouts."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ingle.backends.group import fingerprints, updates
from ingle.backends.group.collectives import Collectives
from ingle.backends.group.generated import Generated, filled
from ingle.backends.group.kernels import ShardedKernel
from ingle.backends.group.layouts import FACTOR, PARTIAL, REPLICATED, ZEROS, Layout, Split
from ingle.backends.group.process_group import ProcessGroup
from ingle.backends.group.reading import read
from ingle.backends.group.resharding import Resharder
from ingle.backends.group.rows import GroupRows
from ingle.backends.group.rules import strategy_for
from ingle.backends.group.stats import GroupStats
from ingle.backends.group.values import Filled, OnHost, OnMembers, OnOneMember, Sharded
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, Number
from ingle.core.errors import GroupError
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.kernel_log import KernelRecord
from ingle.device.records import DTypeUsage, Hardware, MemoryUsage, Stats
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.tensor.placement import reshard

_MAX_LAYOUTS_PER_CALL = 256
_GREATEST_FACTOR = 2.0**40


class GroupBackend(Backend):
    stats: GroupStats

    def __init__(self, selector: Selector, group: ProcessGroup, collectives: Collectives) -> None:
        self._group, self._members, self._collectives = group, group.backends, collectives
        super().__init__(selector, self._shared_settings())
        self.stats = GroupStats()
        self.timing_method = self._members[0].timing_method
        self.defers_errors, self.runs_unused_ops = group.defers_errors, not group.is_local
        self.overlaps_collectives = collectives.overlaps
        self._resharder = Resharder(group, collectives, self.stats)
        self.rows = GroupRows(self._resharder)

    def _shared_settings(self) -> Settings:
        """The first member's settings, with the first default dtypes that all members support."""

        def first(name: str, last_resort: DType) -> DType:
            defaults = (getattr(member.settings, name) for member in self._members)
            return next(filter(self.supports_dtype, defaults), last_resort)

        return dataclasses.replace(
            self._members[0].settings,
            float_dtype=first("float_dtype", dtypes.float32),
            int_dtype=first("int_dtype", dtypes.int32),
        )

    def prepare(self, call: Call) -> Kernel:
        for member in self._members:
            member.settings_locked = True
        if call.op is ops.full:
            fingerprint = fingerprints.of_call(call)
            return lambda value: Sharded(
                Filled(value), fingerprints.of_result(fingerprint, [value])
            )
        if call.op is ops.iota and call.output.size:
            fingerprint = fingerprints.of_call(call)
            return lambda: Sharded(Generated.of(call, ()), fingerprint)
        if call.op is reshard:
            return self._resharding(call.output, **call.attrs)
        kernel = _new_value if call.op is commit else self._by_layouts(call, in_place=False)
        if _suits_formula(call):
            return self._extending_formulas(call, kernel)
        needs_check = call.op.replaces and self.defers_errors
        return updates.confirmed(self._collectives, kernel) if needs_check else kernel

    def _extending_formulas(self, call: Call, otherwise: Kernel) -> Kernel:
        """A kernel whose result is a formula too, if its operands are formulas or numbers."""
        fingerprint = None if self._group.is_local else fingerprints.of_call(call)
        tensors = [position for position, spec in enumerate(call.inputs) if not spec.scalar]

        def run(*operands: Any) -> Any:
            for position in tensors:
                if type(operands[position].state) not in (Generated, Filled):
                    return otherwise(*operands)
            terms = _terms_of(call, operands)
            if terms is None:
                return otherwise(*operands)
            state = terms[0] if call.op is ops.reshape else Generated.of(call, terms)
            own = 0 if fingerprint is None else fingerprints.of_result(fingerprint, operands)
            return Sharded(state, own)

        return run

    def prepare_in_place(self, call: Call) -> Kernel | None:
        is_update = call.op.elementwise or call.op in (ops.set_slice, ops.scatter)
        return self._by_layouts(call, in_place=True) if is_update and not call.op.replaces else None

    def prepare_replay(self, graph: Graph) -> Kernel:
        replay = super().prepare_replay(graph)
        # Only one process can check once for a whole replay. Under MPI one rank may replay while
        # another runs op by op, and their checks must still pair up.
        has_updates = any(call.op.replaces for call, _ in graph.nodes)
        if has_updates and self.defers_errors and self._group.is_local:
            return updates.confirmed_at_the_end(self._collectives, replay)
        return replay

    def _by_layouts(self, call: Call, in_place: bool) -> Kernel:
        def build(*layouts: Layout) -> Kernel:
            strategy = strategy_for(call, layouts)
            if isinstance(strategy, Graph):
                run, needs_check = self.prepare_graph(strategy), in_place and self.defers_errors
                return updates.confirmed(self._collectives, run) if needs_check else run
            sharded = ShardedKernel(self._resharder, call, layouts, strategy)
            return sharded.in_place if in_place else sharded

        kernel = cached(build, _MAX_LAYOUTS_PER_CALL, "sharded kernels")
        return lambda *operands: kernel(
            *[x.state.layout if type(x) is Sharded else _layout_of_number(x) for x in operands]
        )(*operands)

    def _resharding(self, spec: Spec, axis: int | None, blocks: int) -> Kernel:
        size = self._group.size
        split = None if axis is None else Split.even(axis, spec.shape[axis], size, blocks)

        def run(value: Sharded) -> Sharded:
            if value.state.layout is PARTIAL and self.overlaps_collectives:
                return Sharded(self._resharder.start_sum(value, spec, split), value.fingerprint)
            if split is None and value.sharding.kind != "replicated":
                parts = self._resharder.parts(value, spec, REPLICATED)
            elif split is not None and value.state.layout != split:
                parts = self._resharder.split(value, spec, split, copy=True)
            else:
                return value
            return Sharded(OnMembers(split or REPLICATED, parts), value.fingerprint)

        return run

    def upload(self, array: Array) -> Sharded:
        return Sharded(
            OnHost(array.copy()), 0 if self._group.is_local else fingerprints.of_array(array)
        )

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Sharded:
        is_local = self._group.is_local
        if source in self._members:
            fingerprint = 0 if is_local else fingerprints.of_sample(source, handle, spec)
            return Sharded(OnOneMember(source, source.unshared(handle, spec)), fingerprint)
        array = np.asarray(source.download(handle, spec), order="C")
        return Sharded(
            OnHost(array), 0 if is_local else fingerprints.of_array(fingerprints.sample(array))
        )

    def download(self, handle: Sharded, spec: Spec) -> Array:
        return read(self._resharder, [(handle, spec)])[0]

    def download_all(self, values: Sequence[tuple[Sharded, Spec]]) -> list[Array]:
        return read(self._resharder, values)

    def supports_dtype(self, dtype: DType) -> bool:
        return all(member.supports_dtype(dtype) for member in self._members)

    def dtype_usage(self, dtype: DType) -> DTypeUsage:
        usages = (dataclasses.astuple(member.dtype_usage(dtype)) for member in self._members)
        return DTypeUsage(*map(all, zip(*usages, strict=True)))

    def hardware(self) -> Hardware:
        first, size = self._members[0].hardware(), self._group.size
        return Hardware(f"a group of {size}, led by {first.name}", first.kind, None, first.driver)

    def configure(self, settings: Settings) -> None:
        if settings.matmul_precision != self.settings.matmul_precision:
            raise GroupError(
                "configure: matmul_precision belongs to the members; "
                "configure each of them before making the group"
            )
        super().configure(settings)

    def read_stats(self) -> GroupStats:
        own, theirs = self.stats, [member.read_stats() for member in self._members]
        totals: dict[str, Any] = {
            field.name: sum(getattr(each, field.name) for each in theirs)
            for field in dataclasses.fields(Stats)
        }
        kinds = (own.all_reduces, own.all_gathers, own.reduce_scatters, own.all_to_alls)
        totals |= {"collectives": sum(kinds), "gathered_ops": own.gathered_ops.copy()}
        return dataclasses.replace(own, **totals)

    def flush(self) -> None:
        for member in self._members:
            member.flush()

    def sync(self) -> None:
        with contextlib.ExitStack() as waits:  # Each is waited for, even if another has failed.
            for member in self._members:
                waits.callback(member.sync)
            self._collectives.finish()
            if self._group.has_diverged:
                self._collectives.agree("sync", (), 0)
            else:
                self._group.check()

    def memory_usage(self) -> MemoryUsage:
        usages = {member.selector: member.memory_usage() for member in self._members}
        pools = tuple(
            dataclasses.replace(pool, name=f"{selector} {pool.name}")
            for selector, usage in usages.items()
            for pool in usage.pools
        )
        return MemoryUsage(pools, sum(usage.bytes_peak for usage in usages.values()))

    def memory_cleanup(self) -> None:
        for member in self._members:
            member.memory_cleanup()

    @contextlib.contextmanager
    def persistent_allocations(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for member in self._members:
                stack.enter_context(member.persistent_allocations())
            yield

    def profile_start(self) -> list[Any]:
        return [member.profile_start() for member in self._members]

    def profile_end(self, window: list[Any]) -> Callable[[], Sequence[KernelRecord]]:
        ends = [m.profile_end(token) for m, token in zip(self._members, window, strict=True)]
        return lambda: [record for end in ends for record in end()]


def _suits_formula(call: Call) -> bool:
    op = call.op
    is_pure = op.elementwise and not op.replaces and len(call.outputs) == 1
    return is_pure or op is ops.reshape


def _terms_of(call: Call, operands: Sequence[Any]) -> list[Any] | None:
    """The operands as those of a formula, if one is a formula already, and none is broadcast."""
    terms = []
    for x, spec in zip(operands, call.inputs, strict=True):
        if spec.scalar:
            terms.append(x)
        elif type(x.state) is Filled:
            terms.append(filled(spec, x.state.value))
        elif spec.size == call.output.size and x.state.can_grow:
            terms.append(x.state)
        else:
            return None
    return terms if Generated in map(type, terms) else None


def _new_value(old: Sharded, new: Sharded) -> Sharded:
    return new


def _layout_of_number(number: Number) -> Layout:
    if number == 0:
        return ZEROS
    return FACTOR if 1 / _GREATEST_FACTOR < abs(number) < _GREATEST_FACTOR else REPLICATED
