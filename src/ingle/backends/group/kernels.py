"""Turns a strategy into a kernel of the group: reshard the operands, then run each member's op."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

from ingle.backends.group import fingerprints, updates
from ingle.backends.group.collectives import Local
from ingle.backends.group.failures import Failure
from ingle.backends.group.layouts import PARTIAL, REPLICATED, Layout, Split, part_of
from ingle.backends.group.member import Member
from ingle.backends.group.process_group import ProcessGroup
from ingle.backends.group.resharding import Resharder
from ingle.backends.group.rules.strategy import LocalSpecs, Strategy
from ingle.backends.group.values import OnMembers, Sharded
from ingle.core import dtypes
from ingle.core.dtypes import DType, Number
from ingle.core.ownership import other_holders, other_holders_of_item
from ingle.device.backend import Handle, Kernel
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

_HEAVY_ELEMENTS = 1 << 18
"""Below this, handing an op to another thread costs more than it saves."""


class ShardedKernel:
    """One call, for operands in one set of layouts."""

    def __init__(
        self, resharder: Resharder, call: Call, layouts: tuple[Layout, ...], strategy: Strategy
    ) -> None:
        self._resharder, self._call, self._strategy = resharder, call, strategy
        group, self._collectives = resharder.group, resharder.collectives
        self._fingerprint = None if group.is_local else fingerprints.of_call(call)
        self._needs = list(zip(call.inputs, strategy.operands, strict=True))
        self._kernels = self._local_kernels(in_place=False)
        first_stays = layouts[:1] == tuple(strategy.operands[:1])
        self._can_overwrite = first_stays and not _could_fail_halfway(call, strategy, group)
        self._update = updates.confirmed(self._collectives, self) if group.defers_errors else self
        self._is_replicated = is_replicated = _is_replicated(strategy)
        self._across = group.each_device if is_replicated else group.each
        self._gathers = is_replicated and any(
            isinstance(layout, Split) and spec.size
            for layout, spec in zip(layouts, call.inputs, strict=True)
        )
        # An eager device raises a bad index at the op. For every rank to do so, they must compare.
        is_eager_rank = group.is_eager and not group.is_local
        self._checks_indices = is_eager_rank and not is_replicated and _may_take_indices(call)
        elements = sum(spec.size for spec in (*call.inputs, *call.outputs))
        self._heavy = elements >= _HEAVY_ELEMENTS and not call.op.layout

    def __call__(self, *operands: Any) -> Sharded | list[Sharded]:
        return self._run(self._kernels, self._resharded(operands), self._fingerprint_of(operands))

    def in_place(self, *operands: Any) -> Any:
        """Overwrite the first operand, which nothing else holds, unless its parts are shared."""
        kernels = self._can_overwrite and self._overwriting_kernels
        if not kernels or not self._parts_are_free(operands[0]):
            return self._update(*operands)
        columns, fingerprint = self._resharded(operands), self._fingerprint_of(operands)
        if self._resharder.group.defers_errors:  # Check first: the old value will be gone.
            pairs = zip(columns, self._call.inputs, strict=True)
            tensors = [parts for parts, spec in pairs if not spec.scalar]
            updates.confirm(self._collectives, fingerprint, tensors)
        result: Any = self._run(kernels, columns, fingerprint)
        return operands[0] if type(result.state.parts[0]) is Failure else result

    def _local_kernels(self, in_place: bool) -> list[Kernel]:
        """One for each member, or none at all if any member lacks one."""
        members = self._resharder.group.members
        kernels = [_local_kernel(each, self._call, self._strategy, in_place) for each in members]
        return [] if None in kernels else cast(list[Kernel], kernels)

    @functools.cached_property
    def _overwriting_kernels(self) -> list[Kernel]:
        return self._local_kernels(in_place=True)

    def _parts_are_free(self, value: Sharded) -> bool:
        """Whether only this value holds its parts. Members on one device may share a replica."""
        if not isinstance(value.state, OnMembers) or other_holders(value.state, "parts"):
            return False
        parts = value.state.parts
        identities = [*map(id, parts)]
        return all(
            other_holders_of_item(parts, slot)
            == (identities.count(each) - 1 if self._is_replicated else 0)
            for slot, each in enumerate(identities)
        )

    def _fingerprint_of(self, operands: Sequence[Any]) -> int:
        call = self._fingerprint
        return 0 if call is None else fingerprints.of_result(call, operands)

    def _resharded(self, operands: Sequence[Any]) -> list[Local[Any]]:
        """Each operand's parts, in the layout that the strategy needs."""
        resharder = self._resharder
        if self._gathers:
            resharder.stats.gathered_ops[self._call.op.name] += 1
        return [
            [x] * len(self._kernels) if spec.scalar else resharder.parts(x, spec, layout)
            for x, (spec, layout) in zip(operands, self._needs, strict=True)
        ]

    def _run(
        self, kernels: Sequence[Kernel], columns: Sequence[Local[Any]], fingerprint: int
    ) -> Sharded | list[Sharded]:
        results = self._across(
            lambda m: kernels[m.slot](*[column[m.slot] for column in columns]), self._heavy
        )
        if self._checks_indices:
            updates.confirm(self._collectives, fingerprint)
        if len(self._strategy.results) == 1:
            return self._value(0, results, fingerprint)
        by_result = enumerate(zip(*results, strict=True))
        return [self._value(i, parts, fingerprint ^ i) for i, parts in by_result]

    def _value(self, position: int, parts: Sequence[Handle], fingerprint: int) -> Sharded:
        layout, combine = self._strategy.results[position], self._strategy.combine
        if layout is PARTIAL and combine != "sum":
            spec = self._call.outputs[position]
            layout, parts = REPLICATED, self._resharder.combined(parts, spec, combine, fingerprint)
        return Sharded(OnMembers(layout, parts), fingerprint)


def _is_replicated(strategy: Strategy) -> bool:
    return all(layout is REPLICATED for layout in (*strategy.operands, *strategy.results))


def _may_take_indices(call: Call) -> bool:
    integers = any(spec.dtype.is_integer and not spec.scalar for spec in call.inputs[1:])
    return integers and not call.op.elementwise


def _could_fail_halfway(call: Call, strategy: Strategy, group: ProcessGroup) -> bool:
    """Whether one member could fail after another had written in place."""
    if call.op is ops.scatter:
        return isinstance(strategy.operands[1], Split)
    return call.op.elementwise and not group.is_eager  # Cube may need memory for the result.


def _local_kernel(member: Member, call: Call, strategy: Strategy, in_place: bool) -> Kernel | None:
    """What one member runs on its parts; `None` only if it can't do that `in_place`."""

    def parts(specs: Sequence[Spec], layouts: Sequence[Layout]) -> list[Spec]:
        return [part_of(*pair, member.rank) for pair in zip(specs, layouts, strict=True)]

    inputs, outputs = parts(call.inputs, strategy.operands), parts(call.outputs, strategy.results)
    local, backend = LocalSpecs(member.rank, inputs, outputs), member.backend
    if _has_nothing_to_do(local, strategy):
        return _idle(member, outputs, strategy.combine)
    op = strategy.local_op(local)
    if isinstance(op, Graph):
        kernel = None if in_place else backend.prepare_graph(op)
    else:
        assert list(op.outputs) == outputs, (call, strategy, local)
        kernel = backend.prepare_in_place(op) if in_place else backend.kernel_for(op)
    if kernel is None:
        return None
    return member.guarded(kernel, len(outputs), _is_replicated(strategy))


def _has_nothing_to_do(local: LocalSpecs, strategy: Strategy) -> bool:
    """Whether a member's part is empty. Many ops would refuse such operands."""
    inputs = zip(local.inputs, strategy.operands, strict=True)
    no_terms = PARTIAL not in strategy.operands and any(
        isinstance(layout, Split) and not spec.size for spec, layout in inputs
    )
    return all(
        no_terms if layout is PARTIAL else not spec.size
        for spec, layout in zip(local.outputs, strategy.results, strict=True)
    )


def _idle(member: Member, outputs: Sequence[Spec], combine: str) -> Kernel:
    """The kernel of a member with an empty part: it gives the reduction's identity."""

    def run(*operands: Handle) -> Handle:
        results = [member.fill(spec, _identity(combine, spec.dtype)) for spec in outputs]
        return results if len(results) > 1 else results[0]

    return run


def _identity(combine: str, dtype: DType) -> Number:
    if combine in ("sum", "prod"):
        return int(combine == "prod")
    if dtype.is_integer:
        return dtypes.integer_range(dtype)[combine == "min"]
    if dtype.kind == "bool":
        return combine == "min"
    return math.inf if combine == "min" else -math.inf
