"""Replaces the composite ops of a graph with their decompositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingle.ir.commit import commit
from ingle.ir.control import with_regions
from ingle.ir.graph import Constant, Graph, Symbol, apply_symbolically, build_graph
from ingle.ir.op import Call


def lower(
    graph: Graph, keep: Callable[[Call], bool] = lambda call: False, commits: bool = False
) -> Graph:
    """The same program, with every op that can be decomposed replaced, unless it is to be kept.

    With `commits`, a decomposed update's results go through `commit`, which `keep` must keep.
    """

    def constant(each: Constant) -> Symbol:
        return Symbol(each.spec, constant=each.value)

    def apply(call: Call, operands: list[Symbol]) -> Sequence[Symbol]:
        if call.op.expand is None or keep(call):
            lowered = with_regions(call, lambda region: lower(region, keep))
            return apply_symbolically(lowered, operands)
        decomposition: Graph = call.op.expand(call)
        results = decomposition.evaluate(operands, constant, apply)
        for index, position in enumerate(call.op.replaces[: len(results)] if commits else ()):
            old, new = operands[position], results[index]
            (results[index],) = apply_symbolically(commit.call(old.spec, new.spec), [old, new])
        return results

    inputs = [Symbol(spec) for spec in graph.inputs]
    return build_graph(inputs, graph.evaluate(inputs, constant, apply))
