"""The ops that a partial sum passes through, unreduced."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import FACTOR, PARTIAL, REPLICATED, ZEROS, Layout
from ingle.backends.group.rules.strategy import Strategy
from ingle.functions.reduce.statistics import _mean
from ingle.functions.shape.manipulation import _concat
from ingle.ir import ops
from ingle.ir.op import Call

_LINEAR_IN_THE_FIRST = {ops.negative, ops.sum_, _mean, ops.gather}
_LINEAR_IN_ALL = {ops.add, ops.subtract, ops.set_slice, _concat}


def pass_through(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    """A strategy that runs the op on each term, for operands of which none is split."""
    terms = [spec.size for spec, each in zip(call.inputs, layouts, strict=True) if each is PARTIAL]
    # A sum is reduced where it is smallest, so not after an op that enlarges it.
    if not terms or call.output.size > sum(terms) or not _is_linear(call, layouts):
        return None
    operands = [PARTIAL if layout is PARTIAL else REPLICATED for layout in layouts]
    return Strategy(operands, [PARTIAL], lambda _: call)


def _is_linear(call: Call, layouts: Sequence[Layout]) -> bool:
    op, given, result = call.op, call.inputs[0].dtype, call.output.dtype
    if op.layout or op in _LINEAR_IN_ALL:
        return all(layout in (PARTIAL, ZEROS) for layout in layouts)
    if op is ops.cast:
        return given.kind == result.kind == "float" and result.itemsize > given.itemsize
    if result.is_half and op is not ops.negative:
        return False  # A term could overflow where the total doesn't.
    # A tensor as a factor could hold an infinity, and terms of both signs would then give NaN.
    if op is ops.multiply:
        return FACTOR in layouts
    if op is ops.divide:
        return layouts[1] is FACTOR
    return op in _LINEAR_IN_THE_FIRST and PARTIAL not in layouts[1:]
