"""A graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Iterator

from ingle.formats.graph.recorded import RecordedGraph
from ingle.ir.op import Spec


def label(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}"


def describe(recorded: RecordedGraph) -> str:
    return "digraph {\n" + "".join(f"  {line};\n" for line in _statements(recorded)) + "}\n"


def _statements(recorded: RecordedGraph) -> Iterator[str]:
    graph = recorded.graph
    for number, spec in enumerate(graph.inputs):
        name = f"input {number}" if number < len(recorded.inputs) else "random key"
        yield _vertex(f"v{number}", "ellipse", name, label(spec))
    for number, (spec, value) in enumerate(graph.constants, len(graph.inputs)):
        lines = [str(value)] if spec.scalar else ["constant", label(spec)]
        yield _vertex(f"v{number}", "plain" if spec.scalar else "note", *lines)
    makers = [f"v{number}" for number in range(len(graph.inputs) + len(graph.constants))]
    for position, (call, operands) in enumerate(graph.nodes):
        name = f"op{position}"
        attrs = (f"{key}={value}" for key, value in call.attr_items)
        yield _vertex(name, "box", call.op.name, *attrs, *map(label, call.outputs))
        for order, number in enumerate(operands):
            yield f"{makers[number]} -> {name}" + f" [label={order}]" * (len(operands) > 1)
        makers += [name] * len(call.outputs)
    for position, number in enumerate(graph.outputs):
        yield _vertex(f"out{position}", "ellipse", f"output {position}", label(graph.specs[number]))
        yield f"{makers[number]} -> out{position}"


def _vertex(name: str, shape: str, *lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    text = "\\n".join(escaped)
    return f'{name} [shape={shape}, label="{text}"]'
