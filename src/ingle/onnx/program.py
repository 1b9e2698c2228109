"""A model's graph as lists of steps. Ops are looked up and constants folded once, here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.core.cache import Cache
from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.public import public
from ingle.formats.onnx import schemas
from ingle.formats.onnx.model import Node, Subgraph
from ingle.formats.onnx.reader import parse
from ingle.formats.onnx.tensors import TensorReader, numpy_dtype
from ingle.onnx import analysis, ops  # noqa: F401  `ops` fills the table.
from ingle.onnx.context import Context, Value, carried, dtype_of
from ingle.onnx.patterns import with_whole_ops
from ingle.onnx.steps import Step, keywords
from ingle.onnx.table import TABLE, translation_of


def objection(node: Node) -> str | None:
    """The node's op, with the reason if that isn't plain, unless it can be run."""
    # onnxruntime has had layer norms in the default domain for longer than the standard.
    is_defined = node.version or "::" in node.op or node.op.endswith("LayerNormalization")
    if node.op not in TABLE or not is_defined:
        return None if schemas.has_body(node) else node.op
    if node.op == "Cast" and numpy_dtype(node.attrs["to"]).hasobject:
        return "Cast to strings"
    if node.op == "Scan" and node.version < 9:
        return "Scan of opset 8"
    translation = TABLE[node.op]
    try:
        translation.signature.bind(None, *node.inputs, **keywords(translation, node, {}))
    except TypeError as error:
        return f"{node.op} ({error})"
    return None


class Block:
    """A graph that can be called. All of a model's blocks share the context's values."""

    def __init__(self, graph: Subgraph, steps: list[Step]) -> None:
        self.graph = graph
        # A lazy device stores every tensor that is still held, so each is dropped after its use.
        own = {*graph.inputs, *(name for step in steps for name in step.node.outputs if name)}
        self._kept = own.intersection(graph.outputs)
        last_use = dict.fromkeys(graph.inputs, 0)
        for i, step in enumerate(steps):
            last_use |= dict.fromkeys([*step.node.uses(), *step.node.outputs], i)
        self._steps: list[tuple[Step, list[str]]] = [(step, []) for step in steps]
        for name in own - self._kept if steps else ():
            self._steps[last_use[name]][1].append(name)

    def __call__(self, context: Context, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(self.graph.inputs):
            raise DataError(f"a subgraph takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        values = context.values
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for step, unused in self._steps:
            step.run(context)
            for name in unused:
                del values[name]
        results = [values[name] for name in self.graph.outputs]
        for name in self._kept:
            del values[name]
        return results


@public("ingle.onnx")
class Program:
    """All of a model but its weights. It never changes, so copies of a module share it."""

    def __init__(
        self,
        graph: Subgraph,
        constants: dict[str, Array],
        shapes: frozenset[str],
        narrow: analysis.Narrow,
    ) -> None:
        self._source = graph, constants, shapes, narrow
        self.graph, self.shapes = graph, shapes
        self.constants = dict(constants)
        """Those on the host, and those that were folded from them."""
        self._narrow = narrow
        self.main = self._block(graph)

    def _block(self, graph: Subgraph) -> Block:
        steps = []
        for node in with_whole_ops(graph, self.constants):
            step = self._step(node)
            if (results := step.folded(self.constants)) is None:
                steps.append(step)
            else:
                self.constants |= results
        return Block(graph, steps)

    def _step(self, node: Node) -> Step:
        if node.op not in TABLE:
            attrs = keywords(_BY_BODY, node._replace(attrs={"node": node}), self._narrow)
            return Step(node, _BY_BODY, attrs, False)
        attrs = {
            name: self._block(value) if isinstance(value, Subgraph) else value
            for name, value in keywords(TABLE[node.op], node, self._narrow).items()
        }
        return Step(node, TABLE[node.op], attrs, not self.shapes.isdisjoint(node.outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._source

    def __deepcopy__(self, memo: Any) -> Program:
        return self


_BODIES: Cache[tuple[Any, ...], Program] = Cache("onnx function bodies", 256)


def _by_body(
    on: Context, *inputs: Value, node: Node, narrow: dict[int, np.dtype[Any]]
) -> tuple[Value, ...]:
    """An op that the standard defines by other ops. Its body may depend on its inputs' types."""
    inputs = tuple(on.in_model_dtype(x) if type(x) is np.ndarray else x for x in inputs)
    operands = tuple(
        None if x is None else (narrow.get(i, dtype_of(x).numpy), x.shape)
        for i, x in enumerate(inputs)
    )
    key = (node.op, node.version, repr(node.attrs), tuple(map(bool, node.outputs)), operands)
    if (program := _BODIES.get(key)) is None:
        model = parse(schemas.body_as_model(node, operands), objection, TensorReader(None, 0))
        constants = {name: carried(array) for name, array in model.constants.items()}
        shapes = analysis.shape_values(model.graph, constants)
        program = Program(model.graph, constants, shapes, analysis.narrow_types(model))
        _BODIES.put(key, program)
    # The body was made for the dtypes that the inputs really have, so none is replaced in it.
    context = Context(on.device, dict(program.constants), {})
    results = iter(program.main(context, [x for x in inputs if x is not None]))
    return tuple(next(results) if name else None for name in node.outputs)


_BY_BODY = translation_of(_by_body, "as given")
