"""A jitted function's graph on cube: one entry in the queue, so one plan for the whole step."""

from __future__ import annotations

from typing import Any

from ingle.backend.base import Kernel
from ingle.backends.cube.engine import Engine
from ingle.backends.cube.fusion.dag import Node
from ingle.backends.cube.fusion.queue import Token
from ingle.backends.cube.fusion.translate import Translator
from ingle.ir.graph import Graph


def replayer(engine: Engine, graph: Graph) -> Kernel:
    arrays = [constant for constant in graph.constants if not constant.spec.scalar]
    uploaded = [engine.upload(constant.value) for constant in arrays]  # type: ignore[arg-type]

    def translate(translator: Translator, nodes: list[Node]) -> list[Node]:
        given, rest = nodes[: len(graph.inputs)], iter(nodes[len(graph.inputs) :])
        return graph.evaluate(
            given,
            lambda constant: translator.constant(constant) if constant.spec.scalar else next(rest),
            translator.results,
        )

    inputs = [*graph.inputs, *(constant.spec for constant in arrays)]
    record = engine.recorder(Token(translate), inputs, len(graph.outputs))

    def run(*handles: Any) -> Any:
        engine.flush()
        return record(*handles, *uploaded)

    return run
