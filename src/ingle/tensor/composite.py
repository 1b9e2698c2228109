"""Ops that are defined by other ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ingle.core.cache import cached
from ingle.core.modes import PLAIN
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec
from ingle.ir.op import Rule as OutputRule
from ingle.tensor.rules import DECOMPOSITIONS
from ingle.tensor.tracer import trace


def composite(rule: OutputRule | None = None, **traits: Any) -> Callable[[Callable[..., Any]], Op]:
    """Make a function of tensors an op, which a backend may implement or leave to the function.

    The function takes the operands by position and the attributes by keyword, and checks them.
    It runs once per signature, on symbols, and so it also gives the op's output rule. A Python
    number arrives as a 0-d tensor. Without a gradient rule, autodiff goes through the function.

    One that loops over an axis gives its own `rule`, so that it is traced only where it is run.
    It must not index by tensors, nor give views.
    """

    def declare(function: Callable[..., Any]) -> Op:
        def graph_for(inputs: tuple[Spec, ...], attr_items: tuple[tuple[str, Any], ...]) -> Graph:
            with PLAIN:
                return trace(function, *inputs, **dict(attr_items))

        traced = cached(graph_for, 1024, "decompositions")

        @functools.wraps(function)
        def traced_rule(*inputs: Spec, **attrs: Any) -> tuple[Spec, ...]:
            graph = traced(inputs, tuple(sorted(attrs.items())))
            return tuple(graph.specs[number] for number in graph.outputs)

        def expand(call: Call) -> Graph:
            return traced(call.inputs, call.attr_items)

        name = function.__name__.strip("_")
        op = Op(
            name,
            rule or traced_rule,
            takes_scalars=True,
            expand=expand,
            is_long=bool(rule),
            **traits,
        )
        DECOMPOSITIONS[op] = function
        return op

    return declare
