"""Sharding rules, and their answer: the layouts that an op runs in, and what each member runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.backends.group.layouts import REPLICATED, Layout, Split
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec


class LocalSpecs(NamedTuple):
    """The specs of one member's parts of a call's operands and results."""

    rank: int
    inputs: list[Spec]
    outputs: list[Spec]


LocalOp: TypeAlias = Callable[[LocalSpecs], Call | Graph]


class Strategy(NamedTuple):
    operands: Sequence[Layout]
    results: Sequence[Layout]
    local_op: LocalOp
    combine: str = "sum"
    """How the terms of a partial result combine. Only a sum is deferred; others reduce at once."""


Rule: TypeAlias = Callable[[Call, Sequence[Layout]], Strategy | None]
"""Asked only if an operand is split. `None` means that the op can't be divided that way."""

RULES: dict[Op, Rule] = {}


def rule_for(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def same_op(
    call: Call, changes: Callable[[LocalSpecs], dict[str, Any]] = lambda local: {}
) -> LocalOp:
    """The op itself on each member's parts, with the attributes that depend on them changed."""
    return lambda local: call.op.call(*local.inputs, **{**call.attrs, **changes(local)})


def replicated(call: Call) -> Strategy:
    """Every member runs all of the op."""
    return Strategy(
        [REPLICATED] * len(call.inputs), [REPLICATED] * len(call.outputs), lambda _: call
    )


def split_along(layout: Layout, *axes: int) -> Split | None:
    return layout if isinstance(layout, Split) and layout.axis in axes else None
