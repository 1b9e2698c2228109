"""A graph that was traced on symbolic sizes, at other sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ingle.core.shapes import Shape
from ingle.core.symbolic import Symbolic, mapped, symbols_in
from ingle.ir.graph import Graph, Node
from ingle.ir.op import Sizes


class ResizableGraph:
    """Its sizes are the inputs' shapes, and a value for each of `symbols`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        found = {id(x): x for node in graph.nodes for x in symbols_in(node.call.attr_items)}
        self.symbols = tuple(found.values())
        """Those in the ops' attributes."""
        self._positions = {key: position for position, key in enumerate(found)}

    @property
    def varies(self) -> bool:
        return bool(self.symbols) or next(symbols_in(self.graph.inputs), None) is not None

    def value_of(self, sizes: Sizes) -> Callable[[Symbolic], Any]:
        return lambda symbol: sizes[self._positions[id(symbol)]]

    def resized(self, shapes: Sequence[Shape], sizes: Sizes) -> Graph:
        graph, value_of = self.graph, self.value_of(sizes)
        inputs = [x._replace(shape=shape) for x, shape in zip(graph.inputs, shapes, strict=True)]
        specs, nodes = [*inputs, *(constant.spec for constant in graph.constants)], []
        for (op, old, attr_items, _), operands in graph.nodes:
            given = (x._replace(shape=specs[i].shape) for x, i in zip(old, operands, strict=True))
            nodes.append(Node(op.call(*given, **dict(mapped(attr_items, value_of))), operands))
            specs += nodes[-1].call.outputs
        return Graph(tuple(inputs), graph.constants, tuple(nodes), graph.outputs)
