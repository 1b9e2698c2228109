"""The op that replaces a tensor's value, on a device that finds errors late."""

from __future__ import annotations

from ingle.core.errors import ShapeError
from ingle.ir.graph import Graph
from ingle.ir.op import Op, Spec


def _rule(old: Spec, new: Spec) -> Spec:
    if old != new:
        raise ShapeError(f"commit: {new.dtype} {new.shape} can't replace {old.dtype} {old.shape}")
    return old


commit = Op(
    "commit",
    _rule,
    elementwise=True,
    replaces=(0,),
    expand=lambda call: Graph(call.inputs, (), (), (1,)),
)
"""`new`, or `old` if an op that came before has failed. An eager device would have raised."""


def replaced_inputs(graph: Graph) -> dict[int, int]:
    """For each output that is an input after some updates, that input."""
    olds: list[int] = list(range(len(graph.inputs) + len(graph.constants)))
    for call, operands in graph.nodes:
        replaced = call.op.replaces[: len(call.outputs)]
        olds += [olds[operands[position]] for position in replaced]
        olds += range(len(olds), len(olds) + len(call.outputs) - len(replaced))
    found = ((position, olds[number]) for position, number in enumerate(graph.outputs))
    return {position: old for position, old in found if old < len(graph.inputs)}
