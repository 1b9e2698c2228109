"""Loops as ONNX's `Loop`, and branches as its `If`. Their subgraphs read outer values by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from ingle.core import dtypes
from ingle.formats.onnx.builder import Builder, OnnxValue, compute_dtype, element_type, used
from ingle.ir import control
from ingle.ir.control import PREDICATE
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec

_Evaluate = Callable[[Builder, Graph, Sequence[OnnxValue]], list[OnnxValue]]
_STEP = Spec((), dtypes.int64)


def translate(
    builder: Builder, call: Call, operands: Sequence[OnnxValue], evaluate: _Evaluate
) -> list[OnnxValue]:
    writers = {control.scan_loop: _scan, control.while_loop: _while_loop, control.cond: _cond}
    return writers[call.op](builder, call, operands, evaluate)


def _declared(name: str, spec: Spec) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(compute_dtype(spec.dtype)), spec.shape)


def _fresh(builder: Builder, kind: str, specs: Sequence[Spec]) -> list[OnnxValue]:
    return [OnnxValue(builder, builder.name(kind), compute_dtype(spec.dtype)) for spec in specs]


def _subgraph(
    builder: Builder,
    inputs: Sequence[Spec],
    outputs: Sequence[Spec],
    function: Callable[..., Sequence[OnnxValue]],
) -> GraphProto:
    outer, builder.nodes = builder.nodes, []
    given = _fresh(builder, "parameter", inputs)
    names = [each.op("Identity").name for each in function(*given)]
    nodes, builder.nodes = used(builder.nodes, names)[0], outer
    declared = [_declared(x.name, spec) for x, spec in zip(given, inputs, strict=True)]
    return helper.make_graph(
        nodes, builder.name("body"), declared, [*map(_declared, names, outputs)]
    )


def _emit(
    builder: Builder, kind: str, call: Call, operands: Sequence[str], **graphs: GraphProto
) -> list[OnnxValue]:
    results = _fresh(builder, kind, call.outputs)
    builder.nodes.append(helper.make_node(kind, operands, [x.name for x in results], **graphs))
    return results


def _scan(
    builder: Builder, call: Call, operands: Sequence[OnnxValue], evaluate: _Evaluate
) -> list[OnnxValue]:
    attrs, body = call.attrs, call.attrs["body"]
    carried, end, length = attrs["carried"], attrs["carried"] + attrs["sliced"], attrs["length"]

    def step(index: OnnxValue, goes_on: OnnxValue, *carry: OnnxValue) -> list[OnnxValue]:
        index = index.like(length - 1) - index if attrs["reverse"] else index
        rows = [x.op("Gather", index, axis=0) for x in operands[carried:end]]
        return [goes_on, *evaluate(builder, body, [*carry, *rows, *operands[end:]])]

    inputs = (_STEP, PREDICATE, *body.inputs[:carried])
    graph = _subgraph(builder, inputs, (PREDICATE, *body.results), step)
    limits = builder.number(length, dtypes.int64), builder.constant(np.array(True))
    names = [each.name for each in (*limits, *operands[:carried])]
    results = _emit(builder, "Loop", call, names, body=graph)
    if attrs["reverse"]:
        results[carried:] = [
            x.shaped("Slice", [-1], [-(2**63)], [0], [-1]) for x in results[carried:]
        ]
    return results


def _while_loop(
    builder: Builder, call: Call, operands: Sequence[OnnxValue], evaluate: _Evaluate
) -> list[OnnxValue]:
    body, end = call.attrs["body"], 1 + len(call.outputs)

    def step(index: OnnxValue, goes_on: OnnxValue, *carry: OnnxValue) -> list[OnnxValue]:
        return evaluate(builder, body, [*carry, *operands[end:]])

    graph = _subgraph(builder, (_STEP, PREDICATE, *call.outputs), body.results, step)
    return _emit(builder, "Loop", call, ["", *(x.name for x in operands[:end])], body=graph)


def _cond(
    builder: Builder, call: Call, operands: Sequence[OnnxValue], evaluate: _Evaluate
) -> list[OnnxValue]:
    def branch(region: Graph) -> GraphProto:
        return _subgraph(builder, (), call.outputs, lambda: evaluate(builder, region, operands[1:]))

    true, false = branch(call.attrs["true"]), branch(call.attrs["false"])
    return _emit(builder, "If", call, [operands[0].name], then_branch=true, else_branch=false)
