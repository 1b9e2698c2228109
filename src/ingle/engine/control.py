"""Loops and branches as routines, for runtimes that can take the steps themselves.

A region is planned once, with fixed places in the routine's scratch memory. A loop's carry lives in
its results' buffers, and each step reads and writes its own rows by a counter on the device.
"""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.layout import Layout, dense
from ingle.compiler.schedule.dag import DagNode
from ingle.compiler.schedule.translate import Translator
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DeviceError
from ingle.core.modes import PLAIN
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.fixed_plan import FixedPlan, Work
from ingle.engine.memory import Storage
from ingle.engine.runtime import ControlFlow, Launch, Routine
from ingle.engine.tokens import Token
from ingle.functions.shape.indexing import checked_index
from ingle.ir import control, ops
from ingle.ir.control import PREDICATE, Region
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec, primitive
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_COUNTER = Spec((), dtypes.int32)
_MOST_FUSED_PRODUCTS = 1 << 22
"""On a GPU, a step's time is that of its launches, and a library's small product is a slow one."""
_Translate = Callable[[Translator, list[DagNode]], list[DagNode]]


class _ControlRoutine(Routine):
    """Its scratch is the arena, one word for the runtime, and the index checks' flags.

    If the program's own indices are checked, the flags are instead a last result, and a last
    operand has the zeros that they start from.
    """

    def __init__(self, engine: Engine, call: Call, flow: ControlFlow) -> None:
        self.name, self.call = call.op.name, call
        self._engine, self._flow, self._copy = engine, flow, engine.runtime.copy
        self._plans = self._planned()
        self.checked_sizes = [size for each in self._plans for size in each.checks.sizes]
        self.reports = control.checks_indices(call) and bool(self.checked_sizes)
        arena = max(each.arena_bytes for each in self._plans)
        self.scratch = (arena, 4) if self.reports else (arena, 4, 4 * len(self.checked_sizes))

    @abstractmethod
    def _planned(self) -> list[FixedPlan]: ...

    @abstractmethod
    def _run(
        self, operands: list[Storage], results: list[Storage], word: Storage, *memory: Storage
    ) -> None:
        """`memory` is the arena and the flags."""

    def _plan(
        self, translate: _Translate, inputs: Sequence[Spec], results: int, state: Sequence[int]
    ) -> FixedPlan:
        def implementation(call: Call) -> Routine | Graph | None:
            found = self._engine.routine(call)
            return found.in_a_loop() if isinstance(found, Routine) else found

        def outputs(translator: Translator, nodes: list[DagNode], sizes: Any) -> list[DagNode]:
            if self.call.op is not control.cond:
                translator.device = translator.device._replace(
                    implementation=implementation,
                    most_fused_products=_MOST_FUSED_PRODUCTS * translator.target.is_gpu,
                )
            return translator.unaliased(translate(translator, nodes))

        layouts = [dense(spec.shape, spec.dtype) for spec in inputs]
        return FixedPlan(self._engine, Token(outputs), layouts, results, state, {})

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        for each in self._plans:  # Compile now: the launch may be under capture.
            for step in each.plan.steps:
                each.plan.launch(step)
        self.source = "\n".join(x.plan.source(step) for x in self._plans for step in x.plan.steps)
        inputs, outputs = len(self.call.inputs), len(self.call.outputs)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            operands, rest = list(buffers[:inputs]), list(buffers[inputs:])
            if self.reports:
                zeros, *results, flags, arena, word = rest
                self._copy(flags, zeros, 4 * len(self.checked_sizes))
            else:
                *results, arena, word, flags = rest
            self._run(operands, results[:outputs], word, arena, flags)

        return launch

    def _start(self, results: Sequence[Storage], initial: Sequence[Storage]) -> None:
        for target, source, spec in zip(results, initial, self.call.outputs, strict=False):
            self._copy(target, source, spec.nbytes)


def _launches(plan: FixedPlan, inputs: Sequence[Storage], *memory: Storage) -> tuple[Work, Any]:
    slots = plan.empty_slots()
    slots[: len(inputs)] = inputs
    return plan.launches(slots, *memory), slots


def _evaluated(translator: Translator, region: Region, inputs: Sequence[DagNode]) -> list[DagNode]:
    return region.evaluate(inputs, translator.constant, translator.results)


class _Scan(_ControlRoutine):
    """The plan's inputs are the results, the operands after the carry, and the counter."""

    def _planned(self) -> list[FixedPlan]:
        call, body, carried = self.call, self.call.attrs["body"], self.call.attrs["carried"]
        count = len(call.outputs)
        self._state = [i for i in range(count) if i >= carried or body.outputs[i] != i] or [0]
        inputs = [*call.outputs, *call.inputs[carried:], _COUNTER]
        return [self._plan(self._step, inputs, len(self._state), self._state)]

    def _step(self, translator: Translator, nodes: list[DagNode]) -> list[DagNode]:
        dag, attrs, count = translator.dag, self.call.attrs, len(self.call.outputs)
        body, carried, end = attrs["body"], attrs["carried"], count + attrs["sliced"]
        index = nodes[-1]
        if attrs["reverse"]:
            index = dag.elementwise(
                "subtract", dag.constant(attrs["length"] - 1, index.dtype), index
            )

        def written(stack: DagNode, row: DagNode) -> DagNode:
            dtype = dtypes.index_dtype(stack.size)
            first = dag.elementwise(
                "multiply", dag.cast(index, dtype), dag.constant(row.size, dtype)
            )
            values = dag.reshape(row, (1, *row.shape))
            return translator.write_slice(stack, values, first, steps=(1,) * len(stack.shape))

        rows = [
            dag.reshape(dag.gather(x, dag.reshape(index, (1,) * len(x.shape)), 0), x.shape[1:])
            for x in nodes[count:end]
        ]
        # Stack the old carry first, so that the new one can take its memory.
        early = {
            i: written(nodes[i], nodes[body.outputs[i]])
            for i in range(carried, count)
            if body.outputs[i] < carried
        }
        found = _evaluated(translator, body, [*nodes[:carried], *rows, *nodes[end:-1]])
        return [
            found[i] if i < carried else early.get(i) or written(nodes[i], found[i])
            for i in self._state
        ]

    def _run(
        self, operands: list[Storage], results: list[Storage], word: Storage, *memory: Storage
    ) -> None:
        carried = self.call.attrs["carried"]
        self._start(results, operands[:carried])
        work, _ = _launches(self._plans[0], [*results, *operands[carried:], word], *memory)
        self._flow.repeat(work, word, self.call.attrs["length"])


class _While(_ControlRoutine):
    """The plan's inputs are the predicate, the results, and the operands after the carry."""

    _was_interrupted = False

    def _planned(self) -> list[FixedPlan]:
        outputs = self.call.attrs["body"].outputs
        self._state = [i for i, number in enumerate(outputs) if number != i - 1 or not i]
        return [self._plan(self._step, self.call.inputs, len(self._state), self._state)]

    def _step(self, translator: Translator, nodes: list[DagNode]) -> list[DagNode]:
        found = _evaluated(translator, self.call.attrs["body"], nodes[1:])
        stop = translator.dag.full(False, (), dtypes.bool_)
        found[0] = translator.commits.commit(stop, found[0])  # After a bad index it might not end.
        return [found[i] for i in self._state]

    def _run(
        self, operands: list[Storage], results: list[Storage], word: Storage, *memory: Storage
    ) -> None:
        if self._was_interrupted:  # The queue is resuming the step, which may never end.
            self._was_interrupted = False
            raise DeviceError("while_loop: it was interrupted")
        self._copy(word, operands[0], PREDICATE.nbytes)
        self._start(results, operands[1:])
        work, _ = _launches(
            self._plans[0], [word, *results, *operands[1 + len(results) :]], *memory
        )
        try:
            self._flow.repeat_while(work, word)
        except DeviceError:
            raise
        except BaseException:  # From a signal's handler.
            self._was_interrupted = True
            raise


class _Cond(_ControlRoutine):
    def _planned(self) -> list[FixedPlan]:
        def planned(region: Region) -> FixedPlan:
            def translate(translator: Translator, nodes: list[DagNode]) -> list[DagNode]:
                return _evaluated(translator, region, nodes)

            return self._plan(translate, region.inputs, len(region.outputs), ())

        return [planned(self.call.attrs[name]) for name in ("true", "false")]

    def _run(
        self, operands: list[Storage], results: list[Storage], word: Storage, *memory: Storage
    ) -> None:
        (arena, flags), branches = memory, list[Work]()
        for each in self._plans:
            work, slots = _launches(each, operands[1:], arena, flags)
            found = [slots[output.slot] for output in each.plan.outputs]
            branches.append([*work, functools.partial(self._start, results, found)])
            flags = flags.window(4 * len(each.checks.sizes))
        self._flow.branch(operands[0], *branches)


@primitive()
def reporting_control(*operands: Spec, routine: _ControlRoutine) -> tuple[Spec, ...]:
    """A routine's results, and then the first bad index that each of its checks has met, or 0."""
    if not isinstance(routine, _ControlRoutine):
        raise ArgumentError("this op is the engine's own")
    return *routine.call.outputs, operands[-1]


implements("plan", "cube", reporting_control)(lambda engine, call: call.attrs["routine"])


def _with_reports(routine: _ControlRoutine) -> Graph:
    """Each bad index is met again outside, where it fails the results in the usual way."""

    def checked(*operands: Tensor) -> list[Tensor]:
        zeros = filled((len(routine.checked_sizes),), 0, dtypes.int32, operands[0].device)
        *results, flags = apply_many(reporting_control, *operands, zeros, routine=routine)
        verdicts, start = [], 0
        for size, run in itertools.groupby(routine.checked_sizes):
            part = flags[start : (start := start + len([*run]))]
            verdicts.append((apply(checked_index, part, size=size) == 0).all())
        passed = functools.reduce(Tensor.__and__, verdicts)
        return [apply(ops.where, passed, x, x) for x in results]

    with PLAIN:
        return trace(checked, *routine.call.inputs)


_ROUTINES: dict[Op, Callable[..., _ControlRoutine]] = {
    control.scan_loop: _Scan,
    control.while_loop: _While,
    control.cond: _Cond,
}


@implements("plan", "cube", *_ROUTINES)
def _routine(engine: Engine, call: Call) -> Routine | Graph | None:
    flow, regions = engine.runtime.control_flow, control.regions_of(call)
    if flow is None or not all(spec.size for spec in call.outputs):
        return None
    if not all(constant.spec.scalar for each in regions for constant in each.constants):
        return None
    if not all(map(engine.takes_graph, regions)) or call.attrs.get("length") == 0:
        return None
    routine = _ROUTINES[call.op](engine, call, flow)
    return _with_reports(routine) if routine.reports else routine
