"""Cuts regions out of a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ingle.core.cache import cached
from ingle.core.symbolic import is_symbolic
from ingle.device.device import Device
from ingle.ir import ops
from ingle.ir.control import Region, cond, regions_of, scan_loop
from ingle.ir.graph import Graph, Symbol, ancestry, build_graph
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import from_array
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace
from ingle.transforms.traced.batching import Value, evaluate, leaf_value


def closed(
    parameters: Sequence[Symbol],
    outputs: Sequence[Sequence[Symbol]],
    known: Mapping[Symbol, Value],
    device: Device,
) -> tuple[list[Region], list[Tensor]]:
    """A region for each list of outputs, and the operands that they take after `parameters`.

    Only plain numbers stay constants, so a region is the same for new arrays and `jit`'s numbers.
    """
    bound = set(parameters)
    leaves = ancestry([x for each in outputs for x in each], bound | known.keys())[0]
    free = [x for x in leaves if x not in bound and (x in known or not _is_plain_number(x))]
    graphs = [build_graph([*parameters, *free], each) for each in outputs]
    return [*map(_of_tensors, graphs)], [_operand(known, leaf, device) for leaf in free]


def _is_plain_number(leaf: Symbol) -> bool:
    return leaf.spec.scalar and leaf.constant is not None and not is_symbolic(leaf.constant)


def _operand(known: Mapping[Symbol, Value], leaf: Symbol, device: Device) -> Tensor:
    value: Any = leaf.constant
    if leaf in known or value is None:
        x: Tensor = leaf_value(known, leaf, device).tensor
        return apply(ops.full, x, shape=()) if leaf.spec.scalar else x
    if leaf.spec.scalar:
        return filled((), value, leaf.spec.dtype, device)
    return from_array(value, device)


def _of_tensors(graph: Graph) -> Region:
    """The graph with a 0-d tensor in place of each input that is a number."""
    if any(spec.scalar for spec in graph.inputs):
        specs = [spec._replace(scalar=False) for spec in graph.inputs]
        return Region.of(trace(lambda *inputs: run(graph, inputs), *specs))
    return Region.of(graph)


def run(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    found = evaluate(graph, [*map(Value, inputs)], inputs[0].device.inner())
    return [each.tensor for each in found]


def can_fail(graph: Graph) -> bool:
    """Whether some values could make it raise an error, or never end."""
    return any(_can_fail(node.call) for node in graph.nodes)


@cached
def _can_fail(call: Call) -> bool:
    if call.op in (scan_loop, cond):
        return any(map(can_fail, regions_of(call)))
    if call.op.expand is not None:
        return can_fail(call.op.expand(call))
    return call.op not in ops.PRIMITIVES or call.op in (ops.gather, ops.scatter)
