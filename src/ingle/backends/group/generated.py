"""Values that depend only on each element's position, as random draws and new weights do.

Such a value stays a formula until its first use. If that splits it, each member computes only its
own shard, which has the bits that it would have in the whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ingle.backends.group.layouts import REPLICATED, Split, part_of
from ingle.backends.group.member import Member
from ingle.core.cache import cached
from ingle.core.dtypes import DType, Number
from ingle.core.shapes import Shape
from ingle.device.backend import Backend, Handle, Kernel
from ingle.ir import ops
from ingle.ir.graph import Symbol, apply_symbolically, build_graph
from ingle.ir.op import Call, Spec

_DEEPEST = 64
_MOST_USES = 8
"""A value that more formulas start from, such as a frozen weight, is computed once and kept."""


class Generated:
    """Every tensor in the formula has the value's size, so shapes don't matter until it is run."""

    __slots__ = ("depth", "shards", "symbol", "uses")
    layout = REPLICATED

    def __init__(self, symbol: Symbol, depth: int) -> None:
        self.symbol, self.depth, self.uses = symbol, depth, 0
        self.shards: tuple[tuple[Spec, Split], Sequence[Handle]] | None = None
        """Those that an op has needed, with the whole's spec and their layout."""

    @classmethod
    def of(cls, call: Call, operands: Sequence[Generated | Symbol | Number]) -> Generated:
        formulas = {each for each in operands if isinstance(each, Generated)}
        for each in formulas:
            each.uses += 1
        symbols = [each.symbol if isinstance(each, Generated) else each for each in operands]
        depth = 1 + max((each.depth for each in formulas), default=0)
        return cls(apply_symbolically(call, symbols)[0], depth)

    @property
    def can_grow(self) -> bool:
        return self.depth < _DEEPEST and self.uses < _MOST_USES and self.shards is None

    def part(self, member: Member, spec: Spec, split: Split | None) -> Handle:
        shape = part_of(spec, split or REPLICATED, member.rank).shape

        def run(call: Call, operands: list[Any]) -> list[Handle]:
            if call.op is ops.iota:
                return [_positions(member, spec.shape, split, call.output.dtype)]
            return [_local_kernel(member.backend, call, shape)(*operands)]

        def evaluate() -> Handle:
            if 0 in shape:
                return member.fill(Spec(shape, spec.dtype), 0)
            return build_graph([], [self.symbol]).evaluate([], lambda c: c.value, run)[0]

        return member.guarded(evaluate)()

    def lasting_part(self, member: Member, spec: Spec, split: Split) -> Handle:
        """Out of flex's pool, which would keep a whole model's worth once the weights changed."""
        own = part_of(spec, split, member.rank)
        return member.guarded(member.backend.copy)(self.part(member, spec, split), own)


def filled(spec: Spec, value: Number) -> Symbol:
    """One number everywhere, as an operand of a formula."""
    call = ops.full.call(Spec((), spec.dtype, True), shape=spec.shape)
    return apply_symbolically(call, [value])[0]


@cached
def _local_kernel(backend: Backend, call: Call, shape: Shape) -> Kernel:
    inputs = [spec if spec.scalar else spec._replace(shape=shape) for spec in call.inputs]
    attrs = {"shape": shape} if call.op is ops.full else call.attrs
    return backend.kernel_for(call.op.call(*inputs, **attrs))


def _positions(member: Member, whole: Shape, split: Split | None, dtype: DType) -> Handle:
    """Where each element of the member's part lies in the whole value."""
    backend, size = member.backend, math.prod(whole)
    shape = part_of(Spec(whole, dtype), split or REPLICATED, member.rank).shape

    def run(op: Any, *operands: tuple[Handle, Spec], **attrs: Any) -> tuple[Handle, Spec]:
        call = op.call(*[spec for _, spec in operands], **attrs)
        return _kernel(backend, call)(*[handle for handle, _ in operands]), call.output

    if split is None:
        return run(ops.reshape, run(ops.iota, size=size, dtype=dtype), shape=shape)[0]
    # The part is runs of consecutive elements, one in each block under each outer index.
    inner, span = math.prod(whole[split.axis + 1 :]), split.span(member.rank)
    stride, number = split.block * inner, Spec((), dtype, True)
    count = size // stride
    within = run(ops.iota, size=len(span) * inner, dtype=dtype)
    found = run(ops.add, within, (span.start * inner, number))
    if count > 1:
        starts = run(ops.multiply, run(ops.iota, size=count, dtype=dtype), (stride, number))
        found = run(ops.add, run(ops.reshape, starts, shape=(count, 1)), found)
    return run(ops.reshape, found, shape=shape)[0]


@cached
def _kernel(backend: Backend, call: Call) -> Kernel:
    return backend.kernel_for(call)
