"""From a queue's key to its plan."""

from __future__ import annotations

from collections.abc import Callable

from ingle.backends.cube.compiler import Compiler
from ingle.backends.cube.fusion.dag import Dag, Node
from ingle.backends.cube.fusion.orders import input_node
from ingle.backends.cube.fusion.plan import Plan, build_plan
from ingle.backends.cube.fusion.queue import Key
from ingle.backends.cube.fusion.translate import Translator
from ingle.backends.cube.layout import Layout
from ingle.backends.cube.runtime import Routine
from ingle.core.dtypes import DType
from ingle.ir.op import Call


def make_plan(key: Key, compiler: Compiler, routine: Callable[[Call], Routine | None]) -> Plan:
    entries, held, failure = key
    dag = Dag(len(entries))
    translator = Translator(dag, compiler.runtime, routine, failure)
    nodes: list[Node] = []
    for slot, entry in enumerate(entries):
        if isinstance(entry, Layout):
            nodes.append(input_node(dag, slot, entry))
        elif isinstance(entry, DType):
            nodes.append(dag.scalar(slot, entry))
        elif entry is not None:
            token, *operands = entry
            nodes += token.translate(translator, [nodes[operand] for operand in operands])
    outputs = [nodes[slot] for slot in held]
    translator.transpose_products(outputs)
    return build_plan(dag, outputs, translator.commits, compiler)
