"""What is worked out once about a model's values: which make shapes, and which are weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ingle.core.dtypes import Array
from ingle.formats.onnx.model import Model, Node, Subgraph
from ingle.formats.onnx.tensors import numpy_dtype
from ingle.onnx.context import SMALL, carrier, is_narrow
from ingle.onnx.table import TABLE

Narrow = dict[str, np.dtype[Any]]

_CHANGE_TYPE = {"DequantizeLinear", "Shape", "Size", "IsNaN", "IsInf"}
_TYPE_FROM_INPUT = {"CastLike": 1, "QuantizeLinear": 2, "QLinearMatMul": 7}


def _inputs_for(node: Node, *uses: str) -> list[str]:
    translation = TABLE.get(node.op)
    return [
        name
        for position, name in enumerate(node.inputs)
        if name and (translation.use(position) if translation else "data") in uses
    ]


def shape_values(graph: Subgraph, on_host: Iterable[str]) -> frozenset[str]:
    """The values that lead to a size, an axis or a condition, and need no device to compute.

    `on_host` names the constants and inputs that may be kept on the host.
    """
    nodes, possible = list(graph.walk()), set(on_host)
    loops = [node.attrs["body"] for node in nodes if node.op == "Loop"]
    possible.update(name for body in loops for name in body.inputs[:2])  # Counter and condition.
    for node in nodes:
        if node.op in TABLE and (TABLE[node.op].can_run_on_host or node.op == "Identity"):
            is_possible = possible.issuperset(_inputs_for(node, "data", "number"))
            possible.update(node.outputs if is_possible else ())

    needed = {name for body in loops for name in body.outputs[:1]}
    for node in reversed(nodes):
        needed.update(_inputs_for(node, "read", "array"))
        if any(name in needed and name in possible for name in node.outputs):
            needed.update(_inputs_for(node, "data", "number"))
    return frozenset(needed & possible)


def narrow_types(model: Model) -> Narrow:
    """The element type of each value that is held in a wider dtype than its own."""
    declared = {name: array.dtype for name, array in model.constants.items()}
    inputs = zip(model.graph.inputs, model.input_types, strict=True)
    declared |= {name: each.dtype for name, each in inputs if each.dtype is not None}
    narrow = {name: dtype for name, dtype in declared.items() if is_narrow(dtype)}
    _propagate(model.graph, narrow)
    return narrow


def _propagate(graph: Subgraph, narrow: Narrow) -> None:
    def pass_on(sources: Iterable[str], targets: Iterable[str]) -> None:
        pairs = zip(sources, targets, strict=False)
        narrow.update({new: narrow[old] for old, new in pairs if new and old in narrow})

    for node in graph.nodes:
        for body in node.subgraphs():
            pass_on(node.inputs, body.inputs)
            _propagate(body, narrow)
            pass_on(reversed(body.outputs), reversed(node.outputs))
        if (dtype := _stated_type(node)) is not None:
            narrow.update(
                dict.fromkeys(filter(None, node.outputs), dtype) if is_narrow(dtype) else {}
            )
        elif node.op not in _CHANGE_TYPE and not node.subgraphs():
            pass_on(node.inputs[_TYPE_FROM_INPUT.get(node.op, 0) :], node.outputs[:1])


def _stated_type(node: Node) -> np.dtype[Any] | None:
    if node.op == "ConstantOfShape" and "value" in node.attrs:
        dtype: np.dtype[Any] = node.attrs["value"].dtype
        return dtype
    stated = node.attrs.get("to") or node.attrs.get("output_dtype")
    return numpy_dtype(int(stated)) if stated else None


class Stored(NamedTuple):
    """The names of a model's constants, by what they become."""

    parameters: list[str]
    buffers: list[str]
    on_host: list[str]


def classify(model: Model) -> tuple[Stored, frozenset[str]]:
    """What each constant becomes, and the model's `shape_values`."""
    constants: Mapping[str, Array] = model.constants
    floats = {name for name, array in constants.items() if carrier(array.dtype).is_inexact}
    inputs = zip(model.graph.inputs, model.input_types, strict=True)
    candidates = [
        name for name, each in inputs if each.dtype is not None and each.dtype.kind in "biu"
    ]
    candidates += [x for x, array in constants.items() if x not in floats or array.size <= SMALL]
    shapes = shape_values(model.graph, candidates)

    fixed = {
        name
        for node in model.graph.walk()
        for position, name in enumerate(node.inputs)
        if node.op in TABLE and position in TABLE[node.op].fixed
    }
    # Some exporters store weights in `Constant` nodes, and have no initializers.
    weights = (model.initializers or {x for x in floats if constants[x].size > 1}) & floats
    stored = Stored([], [], [])
    for name, array in constants.items():
        is_weight = name in weights and array.ndim and array.size
        if name in shapes or (array.size <= SMALL and not is_weight):
            stored.on_host.append(name)
        elif is_weight and name not in fixed and _is_trainable(array):
            stored.parameters.append(name)
        else:
            stored.buffers.append(name)
    return stored, shapes


def _is_trainable(array: Array) -> bool:
    """An array with infinities is a mask, and one of a narrow type is quantized."""
    is_real = carrier(array.dtype).kind == "float" and not is_narrow(array.dtype)
    return is_real and bool(np.isfinite(array).all())
