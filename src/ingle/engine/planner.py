"""Builds the plan for a queue's key: schedules its ops, then binds them to slots and sizes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.layout import Layout, LayoutForm
from ingle.compiler.lower.expressions import lower
from ingle.compiler.lower.kernel_spec import SpecNodes, describe
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.commits import NO_CANCELLATION, Commits
from ingle.compiler.schedule.dag import UPDATES, VIEWS, Dag, DagNode
from ingle.compiler.schedule.epilogues import fuse_epilogues
from ingle.compiler.schedule.fusion import FusedGroup, Schedule
from ingle.compiler.schedule.idioms import Origins
from ingle.compiler.schedule.layouts import input_node
from ingle.compiler.schedule.siblings import join_siblings
from ingle.compiler.schedule.translate import Translator
from ingle.compiler.schedule.transposes import store_transposes
from ingle.compiler.schedule.views import whole
from ingle.core.dtypes import DType
from ingle.core.symbolic import example, lifted, probably_less, surely_equal, symbols_in
from ingle.engine import memory_planner
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.launchers import KernelLauncher, RoutineLauncher, resized_routine, scratch_sizes
from ingle.engine.plan import Binding, Launcher, Output, Step, Template, Updates
from ingle.engine.runtime import Routine
from ingle.engine.tokens import PlanKey, SlotSizes
from ingle.ir.commit import commit
from ingle.ir.graph import only_views
from ingle.ir.op import Call

_HUGE_BYTES = 128 << 20
"""So large a result may overwrite a temporary too, as the logits' gradient does the logits."""


def make_plan(
    kernels: KernelCache, device: Capabilities, key: PlanKey, sizes: SlotSizes
) -> tuple[Template, Binding]:
    """If `sizes` are symbolic, so is the binding."""
    translator, outputs = _translate(device, key, sizes, Origins())
    while needed := translator.origins.wrongly_bypassed(outputs):
        translator, outputs = _translate(
            device, key, sizes, Origins(translator.origins.needed | needed)
        )
    translator.transpose_products(outputs)
    join_siblings(outputs, device)
    fuse_epilogues(outputs, device, translator.commits)
    store_transposes(outputs, translator.dag, device)
    binder = _Binder(translator.dag, Schedule(outputs, device.target), kernels, device)
    return binder.plan(outputs, translator.commits)


def _translate(
    device: Capabilities, key: PlanKey, sizes: SlotSizes, origins: Origins
) -> tuple[Translator, list[DagNode]]:
    entries, held, cancellation = key
    dag = Dag(len(entries))
    translator = Translator(dag, device, cancellation, origins)
    nodes: list[DagNode] = []
    for slot, entry in enumerate(entries):
        if isinstance(entry, LayoutForm):
            nodes.append(input_node(dag, slot, entry.layout(sizes[slot])))
        elif isinstance(entry, DType):
            nodes.append(dag.scalar(slot, entry))
        elif entry is not None:
            origins.slot, (token, *operands) = slot, entry
            nodes += token.translate(translator, [nodes[each] for each in operands], sizes[slot])
    if cancellation == NO_CANCELLATION:  # After a failure, keeping an old value mustn't allocate.
        _copy_aliases(translator, key, sizes, nodes)
    return translator, [nodes[slot] for slot in held]


def _copy_aliases(
    translator: Translator, key: PlanKey, sizes: SlotSizes, nodes: list[DagNode]
) -> None:
    """Copy each output that would share memory with another value only because an op was elided.

    After `y[...] = x`, say, another library that is given `y` must not be able to write to `x`.
    """
    entries, held, _ = key
    owners = {_base(nodes[i]): i for i, each in enumerate(entries) if isinstance(each, LayoutForm)}
    for slot in held:
        node, owner = nodes[slot], _eager_owner(entries, sizes, nodes, slot)
        if owners.setdefault(_base(node), owner) != owner:
            nodes[slot] = translator.dag.copy(node)
            if node in translator.commits.results:
                translator.commits.results.add(nodes[slot])


def _eager_owner(
    entries: Sequence[Any], sizes: SlotSizes, nodes: Sequence[DagNode], slot: int
) -> int:
    """The slot whose memory this one would share on an eager device."""
    while True:
        first = next(i for i in range(slot, -1, -1) if entries[i] is not None)
        if type(entries[first]) is not tuple:
            return slot
        token, *operands = entries[first]
        call = token.call([nodes[each].shape for each in operands], sizes[first])
        if call is None or not (call.op is commit or only_views(call)):
            return slot
        slot = operands[-1]


def _base(node: DagNode) -> DagNode:
    while node.op in VIEWS:
        node = node.inputs[0]
    return node


class _Binder:
    """Turns each group of a schedule into a step, with its slots, sizes and launch arguments."""

    def __init__(
        self, dag: Dag, schedule: Schedule, kernels: KernelCache, device: Capabilities
    ) -> None:
        self.schedule, self.kernels, self.runtime = schedule, kernels, kernels.runtime
        self.device = device
        self.given, self.extra = dag.given, list[Any](dag.constants)
        self.slots = {node: node.attr for node in schedule.nodes if node.op == "input"}
        self.numbers: dict[int, int] = {}
        self.launchers: dict[Hashable, tuple[int, Launcher, tuple[Any, ...]]] = {}
        self.replaced: Mapping[DagNode, DagNode] = {}
        self.check_bits: dict[DagNode, int] = {}
        self.routine_results: dict[DagNode, list[DagNode]] = {}
        for node in schedule.nodes:
            if node.op == "result":
                self.routine_results.setdefault(node.inputs[0], []).append(node)

    def plan(self, nodes: Sequence[DagNode], commits: Commits) -> tuple[Template, Binding]:
        views = {slot for node, slot in self.slots.items() if whole(node).layout.is_view}
        self.replaced = commits.replaced
        steps = [self._step(group) for group in self.schedule.groups]
        launchers = [launcher for _, launcher, _ in self.launchers.values()]
        self.kernels.warm(each.recipe for each in launchers if isinstance(each, KernelLauncher))
        masks = self._dependencies(steps, commits.guarded)
        written = {*self.schedule.stored, *self.routine_results}
        for step, group in zip(steps, self.schedule.groups, strict=True):
            step.order = min(node.order for node in group.members)
            step.dependencies = [masks[node] for node in group.members if node in written]
        results = self.schedule.outputs
        outputs = [Output(self.slots.get(view.base), masks[view.base]) for view in results]
        memory_planner.analyze_liveness(steps, outputs)
        memory_planner.choose_reuses(steps, views, list(self.numbers))
        memory_planner.allow_slack(steps, outputs, list(self.numbers))
        memory_planner.hand_on(steps, list(self.numbers))
        binding = Binding(
            self.extra,
            tuple(self.numbers),
            tuple(arguments for _, _, arguments in self.launchers.values()),
            tuple(view.offset for view in results),
            tuple(view.layout for view in results),
        )
        return Template(steps, launchers, outputs, self._updates(nodes, commits)), binding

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

    def _number(self, value: int) -> int:
        return self.numbers.setdefault(value, len(self.numbers))

    def _launcher(self, kind: Hashable, launcher: Launcher, *arguments: Any) -> int:
        entry = len(self.launchers), launcher, arguments
        return self.launchers.setdefault((kind, arguments), entry)[0]

    def _step(self, group: FusedGroup) -> Step:
        first = next(iter(group.members))
        return self._routine(first) if first.op == "routine" else self._kernel(group, first)

    def _kernel(self, group: FusedGroup, first: DagNode) -> Step:
        runtime = self.runtime
        spec, nodes = describe(group, self.schedule)
        program, numbers, checked = lower(spec, runtime.target)
        self.slots |= {node: self._new_slot() for node in nodes.results}
        indexers = [nodes.entries[entry] for entry in checked]
        ranged = nodes.buffers if runtime.target.binding_bytes else ()
        layouts = tuple(whole(node).layout for node in ranged)
        may_overwrite = runtime.can_overwrite and not group.is_standalone
        return Step(
            program.name,
            self._launcher(program, KernelLauncher(self.kernels, program), numbers, layouts),
            reads=[self.slots[node] for node in nodes.buffers],
            writes=[
                (self.slots[n], self._number(n.size * n.dtype.itemsize)) for n in nodes.results
            ],
            scalars=[node.attr for node in nodes.scalars],
            base=self.slots[self.schedule.operands[first][0].base] if first.op in UPDATES else None,
            accumulates=any(store.combine for store in program.stores),
            checked_sizes=tuple(self._number(_indexed_size(node)) for node in indexers),
            check_bits=tuple(map(self._check_bit, indexers)),
            may_alias=self._may_alias(program, nodes) if may_overwrite else {},
        )

    def _check_bit(self, indexer: DagNode) -> int:
        if indexer not in self.check_bits:
            self.check_bits[indexer] = 1 << self._new_slot()
        return self.check_bits[indexer]

    def _may_alias(self, program: LoopProgram, nodes: SpecNodes) -> dict[int, list[int]]:
        buffers = [*nodes.buffers, *nodes.results]
        found = {}
        for position, inputs in program.overwritable().items():
            result, operands = buffers[position], map(buffers.__getitem__, inputs)
            is_huge = probably_less(_HUGE_BYTES, result.size * result.dtype.itemsize)
            fitting = [x for x in operands if surely_equal(x.size, result.size)]
            fitting = [x for x in fitting if x.op == "input" or is_huge]
            # An update takes the place of its own old value, so that no tensor's address moves.
            own = [x for x in fitting if x is self.replaced.get(result)]
            found[self.slots[result]] = [self.slots[each] for each in own or fitting]
        return found

    def _routine(self, node: DagNode) -> Step:
        (routine, call), views = node.attr, self.schedule.operands[node]
        layouts = tuple(view.layout for view in views)
        bound, scratch = self._for_each_size(routine, call, layouts)
        sizes = [*(spec.nbytes for spec in call.outputs), *scratch]
        writes = [(self._new_slot(), self._number(size)) for size in sizes]
        self.slots |= {result: writes[result.attr][0] for result in self.routine_results[node]}
        offsets = tuple(view.offset for view in views)
        return Step(
            routine.name,
            self._launcher(None, RoutineLauncher(self.runtime), bound, layouts, offsets),
            reads=[self.slots[view.base] for view in views],
            writes=writes,
            scalars=[each.attr for each in node.inputs if each.op == "scalar"],
            can_record=routine.can_record,
        )

    def _for_each_size(
        self, routine: Routine, call: Call, layouts: Sequence[Layout]
    ) -> tuple[Routine, Sequence[int]]:
        """The routine to bind, and its scratch sizes. Both are symbolic if they vary."""
        if routine.serves_any_size or next(symbols_in((call, layouts)), None) is None:
            return routine, routine.scratch_for(layouts)
        found = lifted(resized_routine, self.device.implementation, routine, call, layouts)
        count = len(example(found).scratch_for(example(layouts)))
        sizes: Any = lifted(scratch_sizes, found, layouts, count)
        return found, [lifted(tuple.__getitem__, sizes, position) for position in range(count)]


def _indexed_size(node: DagNode) -> int:
    if node.op == "checked_index":
        return node.attr  # type: ignore[no-any-return]
    axis: int = node.attr if node.op == "gather" else node.attr[0]
    return node.inputs[0].shape[axis]
