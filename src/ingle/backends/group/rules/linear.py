"""The ops that a partial sum passes through, unreduced."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import FACTOR, PARTIAL, REPLICATED, ZEROS, Layout
from ingle.backends.group.rules.plan import Plan
from ingle.ir.op import Call

_LINEAR_IN_THE_FIRST = {"negative", "sum", "mean", "gather"}
_LINEAR_IN_ALL = {"add", "subtract", "set_slice", "concat"}


def pass_through(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    """A plan that runs the op on each term, for operands of which none is split."""
    terms = [spec.size for spec, each in zip(call.inputs, layouts, strict=True) if each is PARTIAL]
    # A sum is reduced where it is smallest, so not after an op that enlarges it.
    if not terms or call.output.size > sum(terms) or not _is_linear(call, layouts):
        return None
    operands = [PARTIAL if layout is PARTIAL else REPLICATED for layout in layouts]
    return Plan(operands, [PARTIAL], lambda _: call)


def _is_linear(call: Call, layouts: Sequence[Layout]) -> bool:
    name, given, result = call.op.name, call.inputs[0].dtype, call.output.dtype
    if call.op.layout or name in _LINEAR_IN_ALL:
        return all(layout in (PARTIAL, ZEROS) for layout in layouts)
    if name == "cast":
        return given.kind == result.kind == "float" and result.itemsize > given.itemsize
    if result.is_half and name != "negative":
        return False  # A term could overflow where the total doesn't.
    # A tensor as a factor could hold an infinity, and terms of both signs would then give NaN.
    if name == "multiply":
        return FACTOR in layouts
    if name == "divide":
        return layouts[1] is FACTOR
    return name in _LINEAR_IN_THE_FIRST and PARTIAL not in layouts[1:]
