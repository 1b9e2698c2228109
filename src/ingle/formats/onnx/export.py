"""A graph as an ONNX model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import UnsupportedError
from ingle.core.files import PathLike, as_path, replacing
from ingle.formats.graph.recorded import RecordedGraph
from ingle.formats.onnx import control, elementwise, structure
from ingle.formats.onnx.builder import Builder, OnnxValue, compute_dtype, element_type, used
from ingle.ir import ops
from ingle.ir.codec import to_bytes
from ingle.ir.control import CONTROL_OPS, regions_of
from ingle.ir.graph import Constant, Graph
from ingle.ir.lowering import lower
from ingle.ir.op import Call, Spec

OPSET, IR_VERSION = 21, 10
MAX_INLINE_BYTES = 2**31 - 2**27
"""Protobuf's limit, less room for the nodes. Larger constants go to a second file."""

_TRANSLATIONS = elementwise.TRANSLATIONS | structure.TRANSLATIONS | structure.COMPOSITES


def export(recorded: RecordedGraph, path: PathLike) -> None:
    path = as_path("to_onnx", path)
    if missing := _unsupported(recorded.graph):
        raise UnsupportedError(f"to_onnx: ONNX can't express {', '.join(sorted(missing))}")
    graph = lower(recorded.graph, keep=_has_own_op)
    builder = Builder()
    inputs = [f"input_{number}" for number in range(len(recorded.inputs))]
    outputs = [f"output_{number}" for number in range(len(graph.outputs))]
    _translate(graph, builder, inputs, outputs)
    nodes, needed = used(builder.nodes, outputs)
    body = helper.make_graph(
        nodes,
        "ingle",
        list(map(_boundary, inputs, recorded.inputs)),
        list(map(_boundary, outputs, (graph.specs[number] for number in graph.outputs))),
    )
    _write(body, {k: v for k, v in builder.initializers.items() if k in needed}, path)


def _has_own_op(call: Call) -> bool:
    return call.op in structure.COMPOSITES and all(
        compute_dtype(spec.dtype) is dtypes.float32 and spec.size and not spec.scalar
        for spec in call.inputs
    )


def _unsupported(graph: Graph) -> set[str]:
    return set(map(_why_unsupported, {node.call for node in graph.nodes})) - {""}


def _why_unsupported(call: Call) -> str:
    if call.op.expand is not None or call.op in CONTROL_OPS:
        graphs = regions_of(call) if call.op.expand is None else [call.op.expand(call)]
        within = set().union(*map(_unsupported, graphs))
        if any(spec.dtype.kind == "complex" for spec in call.inputs if call.op in CONTROL_OPS):
            within.add("complex numbers")
        return f"{call.op} (which needs {min(within)})" if within else ""
    used = [spec.dtype for spec in (*call.inputs, *call.outputs)]
    if call.op not in _TRANSLATIONS and call.op is not ops.iota:
        return call.op.name
    if any(dtype.kind == "complex" for dtype in used):
        return f"{call.op} of complex numbers"
    if call.op is ops.bitcast and not all(dtype.is_integer for dtype in used):
        return f"bitcast from {used[0]} to {used[1]}"
    return ""


def _evaluate(builder: Builder, graph: Graph, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
    def constant(each: Constant) -> Any:
        if not isinstance(each.value, np.ndarray):
            return each.value
        return builder.constant(each.value).cast(compute_dtype(each.spec.dtype))

    def apply(call: Call, operands: list[Any]) -> list[OnnxValue]:
        values = [
            builder.number(each, spec.dtype) if spec.scalar else each
            for each, spec in zip(operands, call.inputs, strict=True)
        ]
        if call.op in CONTROL_OPS:
            return control.translate(builder, call, values, _evaluate)
        return [_result(builder, call, values)]

    return graph.evaluate(inputs, constant, apply)


def _translate(graph: Graph, builder: Builder, inputs: list[str], outputs: list[str]) -> None:
    given = [
        OnnxValue(builder, name, spec.dtype).cast(compute_dtype(spec.dtype))
        for name, spec in zip(inputs, graph.inputs, strict=False)
    ]
    given += [_random_word(builder) for _ in graph.inputs[len(inputs) :]]
    results = _evaluate(builder, graph, given)
    for name, result, number in zip(outputs, results, graph.outputs, strict=True):
        final = result.cast(graph.specs[number].dtype)
        builder.nodes.append(helper.make_node("Identity", [final.name], [name]))


def _random_word(builder: Builder) -> OnnxValue:
    """A part of the key, which the runtime draws in each run."""
    word = builder.emit("RandomUniform", dtypes.float32, shape=[1], high=2.0**24)
    return word.cast(compute_dtype(dtypes.uint32)).shaped("Reshape", ())


def _result(builder: Builder, call: Call, operands: list[OnnxValue]) -> OnnxValue:
    shape, dtype, _ = call.output
    if call.output.size == 0:
        return builder.constant(np.empty(shape, compute_dtype(dtype).numpy))
    if call.op is ops.iota:
        start, stop, step = (builder.number(n, dtypes.int64) for n in (0, shape[0], 1))
        return start.op("Range", stop, step).cast(compute_dtype(dtype))
    result = _TRANSLATIONS[call.op](call, *operands)
    return result if call.op.layout else result.rounded(dtype)


def _boundary(name: str, spec: Spec) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(spec.dtype), spec.shape)


def _write(body: GraphProto, constants: dict[str, Array], path: Path) -> None:
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION)
    model.producer_name = "ingle"
    beside = path.parent / f"{path.name}.data"
    is_large = sum(array.nbytes for array in constants.values()) > MAX_INLINE_BYTES
    with contextlib.ExitStack() as stack:
        draft, data = stack.enter_context(replacing("to_onnx", path)), None
        if is_large:
            data = stack.enter_context(stack.enter_context(replacing("to_onnx", beside)).open("wb"))
        for name, array in constants.items():
            kind = element_type(dtypes.as_dtype(array.dtype))
            tensor = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
            if data and array.nbytes >= 1024:
                _store_outside(tensor, array, data, beside.name)
            else:
                tensor.raw_data = array.tobytes()
        draft.write_bytes(model.SerializeToString())


def _store_outside(tensor: TensorProto, array: Array, file: BinaryIO, location: str) -> None:
    file.write(bytes(-file.tell() % 4096))  # So that a runtime can map it.
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", file.tell()), ("length", array.nbytes):
        tensor.external_data.add(key=key, value=str(value))
    file.write(to_bytes(array).data)
