"""What a rule answers: where an op's operands must be, and what each member then runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.backends.group.layouts import REPLICATED, Layout, Split
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec


class Share(NamedTuple):
    """One member's view of a call."""

    rank: int
    inputs: list[Spec]
    outputs: list[Spec]


Work: TypeAlias = Callable[[Share], Call | Graph]


class Plan(NamedTuple):
    operands: Sequence[Layout]
    results: Sequence[Layout]
    work: Work
    combine: str = "sum"
    """How the terms of a partial result combine. Only a sum is left for later."""


Rule: TypeAlias = Callable[[Call, Sequence[Layout]], Plan | None]
"""Asked only if an operand is split. `None` means that the op can't be divided that way."""


def same_op(call: Call, changes: Callable[[Share], dict[str, Any]] = lambda share: {}) -> Work:
    """The op itself on each member's parts, with the attributes that depend on them changed."""
    return lambda share: call.op.call(*share.inputs, **{**call.attrs, **changes(share)})


def whole(call: Call) -> Plan:
    """Every member runs all of the op."""
    return Plan([REPLICATED] * len(call.inputs), [REPLICATED] * len(call.outputs), lambda _: call)


def split_along(layout: Layout, *axes: int) -> Split | None:
    return layout if isinstance(layout, Split) and layout.axis in axes else None
