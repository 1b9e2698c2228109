"""Turns a plan into a kernel of the group."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ingle.backends.group import digests, updates
from ingle.backends.group.collectives import Local
from ingle.backends.group.failures import Failure
from ingle.backends.group.layouts import PARTIAL, REPLICATED, Layout, Split, part_of
from ingle.backends.group.mover import Mover
from ingle.backends.group.rules.plan import Plan, Share
from ingle.backends.group.team import Member, Team
from ingle.backends.group.values import Held, Sharded
from ingle.core import dtypes
from ingle.core.dtypes import DType, Number
from ingle.core.ownership import other_holders, other_holders_of_item
from ingle.device.backend import Handle, Kernel
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

_HEAVY_ELEMENTS = 1 << 18
"""Below this, handing an op to another thread costs more than it saves."""


class Step:
    """One call, for operands in one set of layouts."""

    def __init__(self, mover: Mover, call: Call, layouts: tuple[Layout, ...], plan: Plan) -> None:
        self._mover, self._call, self._plan = mover, call, plan
        self._digest = None if mover.team.is_whole else digests.of_call(call)
        self._needs = list(zip(call.inputs, plan.operands, strict=True))
        self._kernels = [_kernel(member, call, plan) for member in mover.team.members]
        self._can_overwrite = layouts[:1] == tuple(plan.operands[:1]) and not _could_fail_halfway(
            call, plan, mover.team
        )
        self._update = updates.confirmed(mover, self) if mover.team.defers_errors else self
        self._is_whole = is_whole = _is_whole(plan)
        self._across = mover.team.alike if is_whole else mover.team.each
        self._gathers = is_whole and any(
            isinstance(layout, Split) and spec.size
            for layout, spec in zip(layouts, call.inputs, strict=True)
        )
        # An eager device refuses a bad index at the op, and so do all the ranks of a group of them.
        is_eager_rank = mover.team.is_eager and not mover.team.is_whole
        self._agrees = is_eager_rank and not is_whole and _may_take_indices(call)
        elements = sum(spec.size for spec in (*call.inputs, *call.outputs))
        self._heavy = elements >= _HEAVY_ELEMENTS and not call.op.layout

    def __call__(self, *operands: Any) -> Sharded | list[Sharded]:
        return self._run(self._kernels, self._columns(operands), self._digest_of(operands))

    def in_place(self, *operands: Any) -> Any:
        """For when nothing else holds the first operand, though something may hold its parts."""
        kernels = self._can_overwrite and self._overwriting_kernels
        if not kernels or not self._parts_are_free(operands[0]):
            return self._update(*operands)
        columns, digest = self._columns(operands), self._digest_of(operands)
        if self._mover.team.defers_errors:  # Afterwards, there would be no old value to keep.
            tensors = [
                c for c, (spec, _) in zip(columns, self._needs, strict=True) if not spec.scalar
            ]
            updates.confirm(self._mover, digest, tensors)
        result: Any = self._run(kernels, columns, digest)
        return operands[0] if type(result.state.parts[0]) is Failure else result

    @functools.cached_property
    def _overwriting_kernels(self) -> list[Kernel] | None:
        kernels = [_overwriter(each, self._call, self._plan) for each in self._mover.team.members]
        return None if None in kernels else list(filter(None, kernels))

    def _parts_are_free(self, value: Sharded) -> bool:
        if not isinstance(value.state, Held) or other_holders(value.state, "parts"):
            return False
        parts = value.state.parts
        identities = [*map(id, parts)]
        return all(
            other_holders_of_item(parts, slot)
            == (identities.count(each) - 1 if self._is_whole else 0)
            for slot, each in enumerate(identities)
        )

    def _digest_of(self, operands: Sequence[Any]) -> int:
        return 0 if self._digest is None else digests.of_result(self._digest, operands)

    def _columns(self, operands: Sequence[Any]) -> list[Local[Any]]:
        """Each operand's parts, in the layout that the plan needs."""
        mover = self._mover
        if self._gathers:
            mover.stats.gathered_ops[self._call.op.name] += 1
        return [
            [operand] * len(self._kernels) if spec.scalar else mover.parts(operand, spec, layout)
            for operand, (spec, layout) in zip(operands, self._needs, strict=True)
        ]

    def _run(
        self, kernels: Sequence[Kernel], columns: Sequence[Local[Any]], digest: int
    ) -> Sharded | list[Sharded]:
        results = self._across(
            lambda m: kernels[m.slot](*[column[m.slot] for column in columns]), self._heavy
        )
        if self._agrees:
            updates.confirm(self._mover, digest)
        if len(self._plan.results) == 1:
            return self._value(0, results, digest)
        by_result = enumerate(zip(*results, strict=True))
        return [self._value(i, parts, digest ^ i) for i, parts in by_result]

    def _value(self, position: int, parts: Sequence[Handle], digest: int) -> Sharded:
        layout, combine = self._plan.results[position], self._plan.combine
        if layout is PARTIAL and combine != "sum":
            spec = self._call.outputs[position]
            layout, parts = REPLICATED, self._mover.combined(parts, spec, combine, digest)
        return Sharded(Held(layout, parts), digest)


def _is_whole(plan: Plan) -> bool:
    return all(layout is REPLICATED for layout in (*plan.operands, *plan.results))


def _may_take_indices(call: Call) -> bool:
    integers = any(spec.dtype.is_integer and not spec.scalar for spec in call.inputs[1:])
    return integers and not call.op.elementwise


def _could_fail_halfway(call: Call, plan: Plan, team: Team) -> bool:
    """Whether one member could fail after another had written in place."""
    if call.op is ops.scatter:
        return isinstance(plan.operands[1], Split)
    return call.op.elementwise and not team.is_eager  # Cube may need memory for the result.


def _share(member: Member, call: Call, plan: Plan) -> Share:
    def parts(specs: Sequence[Spec], layouts: Sequence[Layout]) -> list[Spec]:
        return [part_of(*pair, member.rank) for pair in zip(specs, layouts, strict=True)]

    return Share(member.rank, parts(call.inputs, plan.operands), parts(call.outputs, plan.results))


def _kernel(member: Member, call: Call, plan: Plan) -> Kernel:
    share, backend = _share(member, call, plan), member.backend
    if _has_nothing_to_do(share, plan):
        return _idle(member, share.outputs, plan.combine)
    work = plan.work(share)
    if isinstance(work, Graph):
        kernel = backend.prepare_graph(work)
    else:
        assert list(work.outputs) == share.outputs, (call, plan, share)
        kernel = backend.kernel_for(work)
    return member.guarded(kernel, len(call.outputs), _is_whole(plan))


def _overwriter(member: Member, call: Call, plan: Plan) -> Kernel | None:
    share = _share(member, call, plan)
    if _has_nothing_to_do(share, plan):
        return _idle(member, share.outputs, plan.combine)
    work = plan.work(share)
    kernel = None if isinstance(work, Graph) else member.backend.prepare_in_place(work)
    return kernel and member.guarded(kernel, 1, _is_whole(plan))


def _has_nothing_to_do(share: Share, plan: Plan) -> bool:
    """Whether a member's share is empty. Many ops would refuse such operands."""
    inputs = zip(share.inputs, plan.operands, strict=True)
    no_terms = PARTIAL not in plan.operands and any(
        isinstance(layout, Split) and not spec.size for spec, layout in inputs
    )
    return all(
        no_terms if layout is PARTIAL else not spec.size
        for spec, layout in zip(share.outputs, plan.results, strict=True)
    )


def _idle(member: Member, outputs: Sequence[Spec], combine: str) -> Kernel:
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
