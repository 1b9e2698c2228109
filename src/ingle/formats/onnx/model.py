"""An ONNX model as plain data, in which every value has a name of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.files import brief
from ingle.core.public import public


@public("ingle.onnx")
class ValueType(NamedTuple):
    """What a file declares of a graph's input or output."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | str, ...] | None = None
    """A dynamic size is its name, or "?"."""
    is_sequence: bool = False
    is_optional: bool = False


@public("ingle.onnx")
class Node(NamedTuple):
    op: str
    """With its domain in front, unless that is the default one."""
    name: str
    version: int
    """The opset that gave the op its meaning; 0 if the standard doesn't define the op."""
    inputs: tuple[str, ...]
    """Here and in `outputs`, one that is left out is ""."""
    outputs: tuple[str, ...]
    attrs: dict[str, Any]

    def __str__(self) -> str:
        return f"the {brief(self.op)} node '{brief(self.name or self.outputs[0])}'"

    def subgraphs(self) -> list[Subgraph]:
        return [each for each in self.attrs.values() if isinstance(each, Subgraph)]

    def uses(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs read."""
        captured = (name for graph in self.subgraphs() for name in graph.captures)
        return [*filter(None, self.inputs), *captured]


@public("ingle.onnx")
class Subgraph(NamedTuple):
    """The model's own graph, a branch or the body of a loop."""

    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    """In an order in which they can run, without those that no output needs."""
    outputs: tuple[str, ...]
    output_types: tuple[ValueType, ...]
    captures: tuple[str, ...]
    """The constants and outer values that it reads."""

    def walk(self) -> Iterator[Node]:
        """Every node, each after those of its subgraphs."""
        for node in self.nodes:
            for graph in node.subgraphs():
                yield from graph.walk()
            yield node


class Model(NamedTuple):
    graph: Subgraph
    input_types: tuple[ValueType, ...]
    constants: dict[str, Array]
    """The initializers and `Constant` nodes of all graphs."""
    initializers: frozenset[str]
    metadata: dict[str, str]
