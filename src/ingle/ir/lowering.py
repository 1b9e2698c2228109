"""Replaces the composite ops of a graph with their decompositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingle.ir.graph import Constant, Graph, Symbol, apply_symbolically, build_graph
from ingle.ir.op import Call


def lower(graph: Graph, keep: Callable[[Call], bool] = lambda call: False) -> Graph:
    """The same program, with every op that can be decomposed replaced, unless it is to be kept."""

    def constant(each: Constant) -> Symbol:
        return Symbol(each.spec, constant=each.value)

    def apply(call: Call, operands: list[Symbol]) -> Sequence[Symbol]:
        if call.op.expand is None or keep(call):
            return apply_symbolically(call, operands)
        decomposition: Graph = call.op.expand(call)
        return decomposition.evaluate(operands, constant, apply)

    inputs = [Symbol(spec) for spec in graph.inputs]
    return build_graph(inputs, graph.evaluate(inputs, constant, apply))
