"""Builds the plan for a queue's key: schedules its ops, then binds them to slots and sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ingle.compiler.kernel.fused import fused_kernel
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.layout import Layout
from ingle.compiler.lower.expressions import lower
from ingle.compiler.lower.kernel_spec import SpecNodes, describe
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.commits import NO_CANCELLATION, Commits
from ingle.compiler.schedule.dag import UPDATES, VIEWS, Dag, DagNode
from ingle.compiler.schedule.fusion import FusedGroup, Schedule
from ingle.compiler.schedule.layouts import input_node
from ingle.compiler.schedule.translate import Translator
from ingle.compiler.schedule.views import whole
from ingle.core.dtypes import DType
from ingle.engine import memory_planner
from ingle.engine.kernel_cache import KernelCache, Recipe
from ingle.engine.memory import Storage
from ingle.engine.plan import Output, Plan, Step, Updates
from ingle.engine.queue import PlanKey
from ingle.engine.runtime import Launch
from ingle.ir.commit import commit
from ingle.ir.graph import only_views


def make_plan(kernels: KernelCache, device: Capabilities, key: PlanKey) -> Plan:
    entries, held, cancellation = key
    dag = Dag(len(entries))
    translator = Translator(dag, device, cancellation)
    nodes: list[DagNode] = []
    for slot, entry in enumerate(entries):
        if isinstance(entry, Layout):
            nodes.append(input_node(dag, slot, entry))
        elif isinstance(entry, DType):
            nodes.append(dag.scalar(slot, entry))
        elif entry is not None:
            token, *operands = entry
            nodes += token.translate(translator, [nodes[operand] for operand in operands])
    if cancellation == NO_CANCELLATION:  # After a failure, keeping an old value mustn't allocate.
        _copy_aliases(translator, entries, nodes, held)
    outputs = [nodes[slot] for slot in held]
    translator.transpose_products(outputs)
    return _Binder(dag, Schedule(outputs, device.target), kernels).plan(outputs, translator.commits)


def _copy_aliases(
    translator: Translator, entries: Sequence[Any], nodes: list[DagNode], held: Sequence[int]
) -> None:
    """Copy each output that would share memory with another value only because an op was elided.

    After `y[...] = x`, say, another library that is given `y` must not be able to write to `x`.
    """
    owners = {_base(nodes[slot]): slot for slot, e in enumerate(entries) if isinstance(e, Layout)}
    for slot in held:
        node, owner = nodes[slot], _eager_owner(entries, slot)
        if owners.setdefault(_base(node), owner) != owner:
            nodes[slot] = translator.dag.copy(node)
            if node in translator.commits.results:
                translator.commits.results.add(nodes[slot])


def _eager_owner(entries: Sequence[Any], slot: int) -> int:
    """The slot whose memory this one would share on an eager device."""
    while True:
        first = next(i for i in range(slot, -1, -1) if entries[i] is not None)
        if type(entries[first]) is not tuple:
            return slot
        token, *operands = entries[first]
        if token.call is None or not (token.call.op is commit or only_views(token.call)):
            return slot
        slot = operands[-1]


def _base(node: DagNode) -> DagNode:
    while node.op in VIEWS:
        node = node.inputs[0]
    return node


class _Binder:
    """Turns each group of a schedule into a step, with its slots, sizes and launch arguments."""

    def __init__(self, dag: Dag, schedule: Schedule, kernels: KernelCache) -> None:
        self.schedule, self.kernels, self.runtime = schedule, kernels, kernels.runtime
        self.given, self.extra = dag.given, list[Any](dag.constants)
        self.slots = {node: node.attr for node in schedule.nodes if node.op == "input"}
        self.recipes: list[Recipe] = []
        self.check_bits: dict[DagNode, int] = {}
        self.routine_results: dict[DagNode, list[DagNode]] = {}
        for node in schedule.nodes:
            if node.op == "result":
                self.routine_results.setdefault(node.inputs[0], []).append(node)

    def plan(self, nodes: Sequence[DagNode], commits: Commits) -> Plan:
        views = {slot for node, slot in self.slots.items() if whole(node).layout.is_view}
        steps = [self._step(group) for group in self.schedule.groups]
        self.kernels.warm(self.recipes)
        masks = self._dependencies(steps, commits.guarded)
        written = {*self.schedule.stored, *self.routine_results}
        for step, group in zip(steps, self.schedule.groups, strict=True):
            step.order = min(node.order for node in group.members)
            step.dependencies = [masks[node] for node in group.members if node in written]
        outputs = [
            Output(self.slots.get(base), offset, layout, masks[base])
            for base, layout, offset in self.schedule.outputs
        ]
        memory_planner.analyze_liveness(steps, outputs)
        memory_planner.choose_reuses(steps, views)
        in_place = any(step.reuses or step.accumulates for step in steps)
        return Plan(self.extra, steps, outputs, in_place, self._updates(nodes, commits))

    def _updates(self, outputs: Sequence[DagNode], commits: Commits) -> Updates | None:
        if not commits.results:
            return None
        updated = [index for index, node in enumerate(outputs) if node in commits.results]
        guards = sum(self.check_bits.get(node, 0) for node in commits.guard_checks)
        inputs = commits.update_inputs, commits.optimizer_inputs
        return Updates(updated, *inputs, guards, commits.cancels_last)

    def _dependencies(
        self, steps: Sequence[Step], guarded: Mapping[DagNode, DagNode]
    ) -> dict[DagNode, int]:
        """Masks are by node, so that a bad index doesn't poison all that shares its kernel."""
        masks = {node: 1 << node.attr if node.op == "input" else 0 for node in self.schedule.nodes}
        for step, group in zip(steps, self.schedule.groups, strict=True):
            masks |= dict.fromkeys(group.members, step.bit)
        all_checks = sum(self.check_bits.values())
        for node in self.schedule.nodes:
            masks[node] |= self.check_bits.get(node, 0)
            for operand in node.inputs:
                masks[node] |= masks[operand]
            if node in guarded:  # After a bad index it holds the old value, which is still good.
                masks[node] = masks[node] & ~all_checks | masks[guarded[node]]
        return masks

    def _new_slot(self) -> int:
        self.extra.append(None)
        return self.given + len(self.extra) - 1

    def _step(self, group: FusedGroup) -> Step:
        first = next(iter(group.members))
        return self._routine(first) if first.op == "routine" else self._kernel(group, first)

    def _kernel(self, group: FusedGroup, first: DagNode) -> Step:
        kernels, runtime = self.kernels, self.runtime
        spec, nodes = describe(group, self.schedule)
        program, geometry, numbers, checked = lower(spec, runtime.target)
        self.recipes.append(recipe := (fused_kernel, program))
        self.slots |= {node: self._new_slot() for node in nodes.results}
        indexers = [nodes.entries[entry] for entry in checked]
        layouts = [whole(node).layout for node in nodes.buffers]
        may_overwrite = runtime.can_overwrite and not group.is_standalone
        return Step(
            program.name,
            bind=lambda: runtime.reading(
                runtime.launcher(kernels.get(recipe).loaded, geometry, numbers), layouts
            ),
            source=lambda: kernels.get(recipe).source,
            reads=[self.slots[node] for node in nodes.buffers],
            writes=[(self.slots[n], n.size * n.dtype.itemsize) for n in nodes.results],
            scalars=[node.attr for node in nodes.scalars],
            base=self.slots[self.schedule.operands[first][0].base] if first.op in UPDATES else None,
            accumulates=any(store.combine for store in program.stores),
            checked_sizes=tuple(map(_indexed_size, indexers)),
            check_bits=tuple(map(self._check_bit, indexers)),
            may_alias=self._may_alias(program, nodes) if may_overwrite else {},
        )

    def _check_bit(self, indexer: DagNode) -> int:
        if indexer not in self.check_bits:
            self.check_bits[indexer] = 1 << self._new_slot()
        return self.check_bits[indexer]

    def _may_alias(self, program: LoopProgram, nodes: SpecNodes) -> dict[int, list[int]]:
        buffers = [*nodes.buffers, *nodes.results]
        return {
            self.slots[buffers[result]]: [
                buffers[i].attr
                for i in inputs
                if buffers[i].op == "input" and buffers[i].size == buffers[result].size
            ]
            for result, inputs in program.overwritable().items()
        }

    def _routine(self, node: DagNode) -> Step:
        (routine, call), views = node.attr, self.schedule.operands[node]
        layouts, offsets = [view.layout for view in views], [view.offset for view in views]
        sizes = [*(spec.nbytes for spec in call.outputs), *routine.scratch_for(layouts)]
        writes = [(self._new_slot(), size) for size in sizes]
        self.slots |= {result: writes[result.attr][0] for result in self.routine_results[node]}
        runtime = self.runtime  # The plan keeps these closures, which mustn't keep the DAG.
        return Step(
            routine.name,
            bind=lambda: _with_offsets(runtime.reading(routine.bind(layouts), layouts), offsets),
            source=lambda: routine.source,
            reads=[self.slots[view.base] for view in views],
            writes=writes,
            scalars=[each.attr for each in node.inputs if each.op == "scalar"],
        )


def _indexed_size(node: DagNode) -> int:
    if node.op == "checked_index":
        return int(node.attr)
    axis: int = node.attr if node.op == "gather" else node.attr[0]
    return node.inputs[0].shape[axis]


def _with_offsets(launch: Launch, offsets: Sequence[int]) -> Launch:
    """`launch`, with a byte offset added to each of its first buffers."""
    if not any(offsets):
        return launch

    def moved(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
        windows = [buffer.window(offset) for buffer, offset in zip(buffers, offsets, strict=False)]
        launch([*windows, *buffers[len(offsets) :]], scalars)

    return moved
