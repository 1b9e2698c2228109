"""Sharding rules: how each family of ops divides among members."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import PARTIAL, Layout, Split
from ingle.backends.group.rules import arithmetic, layers, linear, rearranging, selection  # noqa: F401
from ingle.backends.group.rules.strategy import RULES, Strategy, replicated
from ingle.functions.linalg.products import wide_matmul
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_EXACT_TERMS = (ops.gather, ops.max_, ops.min_)
"""Their partial results combine with no rounding, so half types need no widening."""


def strategy_for(call: Call, layouts: Sequence[Layout]) -> Strategy | Graph:
    """An op's own rule, or else its decomposition's, or else the whole op on every member."""
    if any(spec.size == 0 for spec in (*call.inputs, *call.outputs)):
        return replicated(call)
    if not any(isinstance(each, Split) for each in layouts):
        return (PARTIAL in layouts and linear.pass_through(call, layouts)) or replicated(call)
    if call.op.replaces:
        return arithmetic.optimizer_update(call, layouts)
    rule = RULES.get(call.op, arithmetic.elementwise if call.op.elementwise else None)
    if strategy := rule and rule(call, layouts):
        return _in_float32(call) if _needs_wider_terms(call, strategy) else strategy
    return call.op.expand(call) if call.op.expand and not call.op.elementwise else replicated(call)


def _needs_wider_terms(call: Call, strategy: Strategy) -> bool:
    """Half types accumulate in float32, across members too."""
    results = zip(call.outputs, strategy.results, strict=True)
    has_half_terms = any(spec.dtype.is_half and layout is PARTIAL for spec, layout in results)
    return has_half_terms and call.op not in _EXACT_TERMS


def _in_float32(call: Call) -> Graph:
    def program(*operands: Tensor) -> list[Tensor]:
        if call.op is ops.matmul:
            results = apply_many(wide_matmul, *operands)
        else:
            results = apply_many(call.op, *map(widened, operands), **call.attrs)
        return [converted(x, spec.dtype) for x, spec in zip(results, call.outputs, strict=True)]

    return trace(program, *call.inputs)
