"""From a queue's key to its plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.compiler.layout import Layout
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.commits import NO_CANCELLATION
from ingle.compiler.schedule.dag import VIEWS, Dag, DagNode
from ingle.compiler.schedule.layouts import input_node
from ingle.compiler.schedule.translate import Translator
from ingle.core.dtypes import DType
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.plan import Plan, build_plan
from ingle.engine.queue import PlanKey
from ingle.ir.commit import commit
from ingle.ir.graph import only_views


def make_plan(key: PlanKey, kernels: KernelCache, device: Capabilities) -> Plan:
    entries, held, failure = key
    dag = Dag(len(entries))
    translator = Translator(dag, device, failure)
    nodes: list[DagNode] = []
    for slot, entry in enumerate(entries):
        if isinstance(entry, Layout):
            nodes.append(input_node(dag, slot, entry))
        elif isinstance(entry, DType):
            nodes.append(dag.scalar(slot, entry))
        elif entry is not None:
            token, *operands = entry
            nodes += token.translate(translator, [nodes[operand] for operand in operands])
    if failure == NO_CANCELLATION:  # Otherwise, an old value that is kept must need no new memory.
        _part_twins(translator, entries, nodes, held)
    outputs = [nodes[slot] for slot in held]
    translator.transpose_products(outputs)
    return build_plan(dag, outputs, translator.commits, kernels)


def _part_twins(
    translator: Translator, entries: Sequence[Any], nodes: list[DagNode], held: Sequence[int]
) -> None:
    """Copy each result that an op only passed on, as `y[...] = x` does, if `x` is kept too.

    Another library that is given one of them must not write to both.
    """
    owners = {_base(nodes[slot]): slot for slot, e in enumerate(entries) if isinstance(e, Layout)}
    for slot in held:
        node, origin = nodes[slot], _origin(entries, slot)
        if owners.setdefault(_base(node), origin) != origin:
            nodes[slot] = translator.dag.copy(node)
            if node in translator.commits.results:
                translator.commits.results.add(nodes[slot])


def _origin(entries: Sequence[Any], slot: int) -> int:
    """The slot whose memory this one has on an eager device."""
    while True:
        first = next(i for i in range(slot, -1, -1) if entries[i] is not None)
        if type(entries[first]) is not tuple:
            return slot
        token, *operands = entries[first]
        if token.call is None or not (token.call.op is commit or only_views(token.call)):
            return slot
        slot = operands[-1]


def _base(node: DagNode) -> DagNode:
    while node.op in VIEWS:
        node = node.inputs[0]
    return node
