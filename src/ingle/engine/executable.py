"""A whole graph as one plan and, where the runtime can record launches, as one launch."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from ingle.compiler.schedule.dag import DagNode
from ingle.compiler.schedule.translate import Translator
from ingle.core.errors import OutOfMemoryError
from ingle.device.backend import Kernel
from ingle.engine.engine import Engine
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.static_plan import StaticPlan
from ingle.engine.tokens import Token
from ingle.ir.commit import replaced_inputs
from ingle.ir.graph import Graph
from ingle.ir.op import Sizes
from ingle.ir.resizing import ResizableGraph

_FEWEST_LAUNCHES = 4
"""A static plan copies its arguments and results, which fewer launches than this don't repay."""
_RECORDING_COST = 32
"""In calls. Each call earns one credit, so inputs that keep changing cause few new recordings."""


class Executable:
    """Calling it puts the graph on the queue as one entry."""

    def __init__(
        self, engine: Engine, graph: Graph, resizable: ResizableGraph | None = None
    ) -> None:
        self.engine, self.graph = engine, graph
        arrays = [constant for constant in graph.constants if not constant.spec.scalar]
        self.constants = [engine.upload(constant.value) for constant in arrays]  # type: ignore[arg-type]
        self.inputs = [*graph.inputs, *(constant.spec for constant in arrays)]
        replaced = replaced_inputs(graph)

        def translate(translator: Translator, nodes: list[DagNode], sizes: Sizes) -> list[DagNode]:
            given, rest = nodes[: len(graph.inputs)], iter(nodes[len(graph.inputs) :])
            sized = resizable.resized([x.shape for x in given], sizes) if resizable else graph
            results = sized.evaluate(
                given,
                lambda each: translator.constant(each) if each.spec.scalar else next(rest),
                translator.results,
            )
            if translator.commits.splits_step:  # The host takes back all of its counts, or none.
                for position, old in replaced.items():
                    results[position] = translator.commits.commit(given[old], results[position])
            return results

        self.static_token = Token(
            lambda translator, *rest: translator.unaliased(translate(translator, *rest))
        )
        """The graph for a static plan, which needs each result in dense memory of its own."""
        self._record = engine.recorder(
            Token(translate, updates=True), self.inputs, len(graph.outputs), replaced
        )

    def __call__(self, *handles: Any) -> Any:
        return self._queue((), *handles)

    def resizable(self, sizes: Sizes) -> Kernel:
        return functools.partial(self._queue, sizes)

    def _queue(self, sizes: Sizes, *handles: Any) -> Any:
        self.engine.flush()
        return self._record(sizes)(*handles, *self.constants)


class StaticExecutable:
    """Runs an executable as a `StaticPlan` where that pays, and otherwise through the queue.

    Nothing else holds its `state` inputs, so they are updated in place. The first call runs the
    static plan step by step. The second shows which inputs are stable, and records it.
    """

    def __init__(self, queued: Executable, state: Sequence[int]) -> None:
        self._queued, self._engine, self._state = queued, queued.engine, state
        tensors = [i for i, spec in enumerate(queued.inputs) if not spec.scalar]
        self._stable = [position for position in tensors if position not in set(state)]
        self._seen: dict[int, weakref.ref[LazyBuffer]] = {}
        """The tensor inputs of the last call that had no recording to run."""
        self._recorded: StaticPlan | None = None
        self._is_worth_it = True
        self._credit = 4 * _RECORDING_COST

    def __call__(self, *handles: Any) -> Any:
        engine, inputs = self._engine, [*handles, *self._queued.constants]
        with engine.queue.lock:
            engine.flush()
            engine.runtime.activate()
            try:
                is_static = self._is_worth_it and not engine.kernel_log.windows
                plan = self._plan_for(inputs) if is_static else None
                if plan and (outputs := self._run(plan, inputs)) is not None:
                    return outputs[0] if len(outputs) == 1 else outputs
            finally:
                engine.runtime.deactivate()
        return self._queued(*handles)

    def _run(self, plan: StaticPlan, inputs: list[Any]) -> Any:
        if not self._engine.shared:
            return plan.run(inputs)
        with self._engine.shared_reads.in_order(inputs):
            return plan.run(inputs)

    def _plan_for(self, inputs: list[Any]) -> StaticPlan | None:
        self._credit = min(self._credit + 1, 4 * _RECORDING_COST)
        if self._recorded and self._recorded.fits(inputs):
            return self._recorded
        self._recorded = None
        values = {i: each for i, each in enumerate(inputs) if isinstance(each, LazyBuffer)}
        if not all(value.storage for value in values.values()):
            return None  # An input is poisoned, and only the queue handles that.
        is_first_call = not self._seen and bool(values)
        self._stable = [i for i in self._stable if is_first_call or self._seen[i]() is inputs[i]]
        self._seen = {i: weakref.ref(value) for i, value in values.items()}
        if self._credit < _RECORDING_COST:
            return None
        self._credit -= 0 if is_first_call else _RECORDING_COST
        engine, token, graph = self._engine, self._queued.static_token, self._queued.graph
        try:
            plan = StaticPlan(engine, token, graph, inputs, self._stable, self._state)
            launches = len(plan.plan.steps)
            saved = launches * engine.runtime.launch_bytes
            self._is_worth_it = launches >= _FEWEST_LAUNCHES and plan.copied_bytes < saved
            if self._is_worth_it:
                plan.allocate(inputs, records=not is_first_call)
                self._recorded = None if is_first_call else plan
        except OutOfMemoryError:
            self._is_worth_it = False
        return plan if self._is_worth_it else None
