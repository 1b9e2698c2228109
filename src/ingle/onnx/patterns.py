"""Finds big ops that an exporter has spelled out, so that they reach Ingle's own kernels.

A pattern is an op's name and its operands. An operand is a pattern, a number that a constant must
equal, or a variable's name. In `("Op as name", ...)`, the node itself is bound to that name.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ingle.core.dtypes import Array
from ingle.formats.onnx.model import Node, Subgraph
from ingle.formats.onnx.ordering import in_order

Pattern = tuple[Any, ...]
Found = dict[str, Any]
Replacement = tuple[str, tuple[str, ...], dict[str, Any]] | None
"""An op, its inputs and its attributes; `None` if the match won't do after all."""

_COMMUTATIVE = ("Add", "Mul")


class _Matcher:
    def __init__(self, graph: Subgraph, constants: Mapping[str, Array]) -> None:
        self._producers = {node.outputs[0]: node for node in graph.nodes}
        self._constants = constants
        self.uses = Counter([*(x for node in graph.nodes for x in node.uses()), *graph.outputs])

    def number(self, name: str, rank: int = 0) -> float | None:
        """The value of a float constant of one element, and no more axes than `rank`."""
        array = self._constants.get(name)
        if array is None or array.size != 1 or array.ndim > rank or array.dtype.kind in "biuc":
            return None
        return float(array.item())

    def axis(self, node: Node) -> int | None:
        """The one axis that a reduction covers and keeps."""
        given = self._constants.get(node.inputs[1]) if node.inputs[1:] else None
        axes = node.attrs.get("axes", ()) if given is None else given.reshape(-1).tolist()
        return int(axes[0]) if len(axes) == 1 and node.attrs["keepdims"] else None

    def matches(self, pattern: Any, name: str, found: Found) -> Iterator[Found]:
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield found | {pattern: name}
        elif isinstance(pattern, float):
            if math.isclose(self.number(name) or math.nan, pattern, rel_tol=1e-6):
                yield found
        elif node := self._producers.get(name):
            op, _, label = pattern[0].partition(" as ")
            if node.op == op and found.get(label, node) is node:
                bound = found | {label: node} if label else found
                for inputs in (node.inputs, node.inputs[::-1])[: 1 + (op in _COMMUTATIVE)]:
                    yield from self._all(pattern[1:], inputs, bound)

    def _all(self, patterns: Pattern, names: tuple[str, ...], found: Found) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for partly in self.matches(patterns[0], names[0], found):
            yield from self._all(patterns[1:], names[1:], partly)


def _layer_norm(graph: _Matcher, found: Found) -> Replacement:
    axis, epsilon = graph.axis(found["mean"]), graph.number(found["epsilon"])
    if not axis == graph.axis(found["variance"]) == -1 or epsilon is None or not epsilon >= 0:
        return None
    return "LayerNormalization", (found["x"], found["scale"], found["bias"]), {"epsilon": epsilon}


def _gelu(graph: _Matcher, found: Found) -> Replacement:
    return "Gelu", (found["x"],), {"approximate": "none"}


def _log_softmax(graph: _Matcher, found: Found) -> Replacement:
    axis = graph.axis(found["peak"])
    is_one_axis = axis is not None and axis == graph.axis(found["total"])
    return ("LogSoftmax", (found["x"],), {"axis": axis}) if is_one_axis else None


def _attention(graph: _Matcher, found: Found) -> Replacement:
    softmax, factor = found["softmax"], graph.number(found["factor"]) if "factor" in found else 1
    is_shared = graph.uses[softmax.outputs[0]] > (2 if "guard" in found else 1)
    if not factor or not math.isfinite(factor) or is_shared:
        return None
    if "guard" in found and graph.number(found["zero"], rank=1) != 0:
        return None
    inputs = tuple(found[name] for name in ("q", "keys", "v", "mask") if name in found)
    scale = 1 / factor if "division" in found else factor
    attrs = {"scale": scale, "axis": softmax.attrs["axis"], "softmax_version": softmax.version}
    return "ingle::Attention", inputs, attrs | {"is_guarded": "guard" in found}


_CENTRED = ("Sub", "x", ("ReduceMean as mean", "x"))
_SPREAD = ("Sqrt", ("Add", ("ReduceMean as variance", ("Pow", _CENTRED, 2.0)), "epsilon"))
_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_SHIFTED = ("Sub", "x", ("ReduceMax as peak", "x"))
_PRODUCTS = ("MatMul", "q", "keys")
_SCALED = (("Div as division", _PRODUCTS, "factor"), ("Mul", _PRODUCTS, "factor"), _PRODUCTS)
_SCORES = (*_SCALED, *(("Add", scaled, "mask") for scaled in _SCALED))
_SOFTMAXES = [("Softmax as softmax", scores) for scores in _SCORES]
_GUARDED = [("Where as guard", ("IsNaN", softmax), "zero", softmax) for softmax in _SOFTMAXES]
"""PyTorch's way to give zeros for a query that sees no key."""

_RULES: list[tuple[Pattern, Callable[[_Matcher, Found], Replacement]]] = [
    (("Add", ("Mul", ("Div", _CENTRED, _SPREAD), "scale"), "bias"), _layer_norm),
    (("Mul", ("Mul", "x", _GATE), 0.5), _gelu),
    (("Mul", "x", ("Mul", _GATE, 0.5)), _gelu),
    (("Sub", _SHIFTED, ("Log", ("ReduceSum as total", ("Exp", _SHIFTED)))), _log_softmax),
    *((("MatMul", weights, "v"), _attention) for weights in (*_SOFTMAXES, *_GUARDED)),
]
_LAST_OPS = {pattern[0] for pattern, _ in _RULES}


def with_whole_ops(graph: Subgraph, constants: Mapping[str, Array]) -> tuple[Node, ...]:
    """The graph's nodes, with one in place of each group that a rule matches."""
    matcher = _Matcher(graph, constants)

    def replaced(node: Node) -> Node:
        for pattern, replace in _RULES if node.op in _LAST_OPS else ():
            for found in matcher.matches(pattern, node.outputs[0], {}):
                if new := replace(matcher, found):
                    return Node(new[0], node.name, 13, new[1], node.outputs, new[2])
        return node

    return in_order([replaced(node) for node in graph.nodes], graph.outputs)
