"""How each family of ops divides among members."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import PARTIAL, Layout, Split
from ingle.backends.group.rules import arithmetic, layers, layout, linear, selection
from ingle.backends.group.rules.plan import Plan, whole
from ingle.ir.graph import Graph
from ingle.ir.op import Call

_RULES = arithmetic.RULES | layout.RULES | selection.RULES | layers.RULES


def plan_for(call: Call, layouts: Sequence[Layout]) -> Plan | Graph:
    """An op's own rule, or else its decomposition's, or else the whole op on every member."""
    if any(spec.size == 0 for spec in (*call.inputs, *call.outputs)):
        return whole(call)
    if not any(isinstance(each, Split) for each in layouts):
        return (PARTIAL in layouts and linear.pass_through(call, layouts)) or whole(call)
    rule = _RULES.get(call.op.name, arithmetic.elementwise if call.op.elementwise else None)
    if plan := rule and rule(call, layouts):
        return plan
    return call.op.expand(call) if call.op.expand and not call.op.elementwise else whole(call)
