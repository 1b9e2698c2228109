"""A plan: launches on numbered slots, ready to run again on other buffers and scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ingle.compiler.kernel.fused import fused_kernel
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.layout import Layout
from ingle.compiler.lower.expressions import lower
from ingle.compiler.lower.kernel_spec import Bindings, describe
from ingle.compiler.schedule.commits import Commits
from ingle.compiler.schedule.dag import UPDATES, Dag, DagNode
from ingle.compiler.schedule.fusion import FusedGroup, partition
from ingle.compiler.schedule.materialize import Materialization
from ingle.compiler.schedule.views import View, whole
from ingle.engine.kernel_cache import KernelCache, Recipe
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch

_SMALLEST_REUSE = 64 << 10


def picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


@dataclass(slots=True)
class Step:
    name: str
    bind: Callable[[], Launch]
    reads: list[int]
    writes: list[tuple[int, int]]
    """The slot and the size in bytes of each buffer to allocate."""
    scalars: Sequence[int] = ()
    base: int | None = None
    """For an update: the slot whose memory the result takes over, or else starts as a copy of."""
    accumulates: bool = False
    """It is an update that can't be run twice."""
    checked: tuple[int, ...] = ()
    """The axis size that each gather or scatter checks its indices against."""
    check_bits: tuple[int, ...] = ()
    recipe: Recipe | None = None
    source: Callable[[], str] = str
    overwritable: dict[int, list[int]] = field(default_factory=dict)
    """For a result's slot, the inputs that it may lie over."""
    reuses: dict[int, int] = field(default_factory=dict)
    """For a result's slot, one of those that is worth taking over if nothing else holds it."""
    launch: Launch | None = None
    finished: list[int] = field(default_factory=list)
    """The slots that nothing needs afterwards."""
    sources: list[int] = field(default_factory=list)
    """For each result, as in `Output`."""
    order: float = 0
    """Of its first node."""
    pick_buffers: Callable[[list[Any]], Sequence[Any]] = field(init=False)
    pick_scalars: Callable[[list[Any]], Sequence[Any]] = field(init=False)

    def __post_init__(self) -> None:
        self.pick_buffers = picker([*self.reads, *(slot for slot, _ in self.writes)])
        self.pick_scalars = picker(self.scalars)

    @property
    def bit(self) -> int:
        return 1 << self.writes[0][0]


class Output(NamedTuple):
    slot: int | None
    """`None` if it has no elements."""
    offset: int
    layout: Layout
    sources: int
    """A bit for each input, step and index check that it depends on, directly or not."""


class Updates(NamedTuple):
    """What it takes to keep the old values if something fails. See `Commits`."""

    outputs: list[int]
    exposed_inputs: int
    stepped_inputs: int
    test_bits: int
    """The index checks that decide, on the device, whether they take effect."""
    drops_last: bool


class Plan(NamedTuple):
    extra_slots: list[Any]
    """What follows the given slots: constants, then room for results."""
    steps: list[Step]
    outputs: list[Output]
    writes_in_place: bool = False
    """Some step may not be run twice."""
    updates: Updates | None = None


def build_plan(
    dag: Dag, outputs: Sequence[DagNode], commits: Commits, kernels: KernelCache
) -> Plan:
    builder = _Builder(dag, Materialization(outputs, kernels.runtime.target), kernels)
    plan = builder.plan(commits.guarded)
    if not commits.results:
        return plan
    updated = [index for index, node in enumerate(outputs) if node in commits.results]
    tests = sum(builder.check_bits.get(node, 0) for node in commits.tests)
    inputs = commits.exposed_inputs, commits.stepped_inputs
    return plan._replace(updates=Updates(updated, *inputs, tests, commits.drops_last))


class _Builder:
    def __init__(self, dag: Dag, roots: Materialization, kernels: KernelCache) -> None:
        self.given, self.extra = dag.given, list[Any](dag.constants)
        self.roots, self.kernels, self.target = roots, kernels, kernels.runtime.target
        self.groups = partition(roots, self.target)
        self.slots = {node: node.attr for node in roots.nodes if node.op == "input"}
        self.unshared = {
            slot for node, slot in self.slots.items() if not whole(node).layout.is_view
        }
        self.stored = {view.base for view in roots.outputs}
        for group in self.groups:
            self.stored.update(root for root, _, _ in group.reads if root not in group.members)
        self.check_bits: dict[DagNode, int] = {}
        self.results: dict[DagNode, list[DagNode]] = {}
        for node in roots.nodes:
            if node.op == "result":
                self.results.setdefault(node.inputs[0], []).append(node)

    def plan(self, guarded: Mapping[DagNode, DagNode]) -> Plan:
        steps = [self._step(group) for group in self.groups]
        self.kernels.warm(step.recipe for step in steps if step.recipe)
        sources = self._sources(steps, guarded)
        for step, group in zip(steps, self.groups, strict=True):
            step.order = min(node.order for node in group.members)
            step.sources = [
                sources[n] for n in group.members if n in self.stored or n in self.results
            ]
        outputs = [self._output(view, sources) for view in self.roots.outputs]
        needed = {output.slot for output in outputs}
        for step in reversed(steps):
            used = {*step.reads, *(slot for slot, _ in step.writes), step.base}
            step.finished = [slot for slot in used - needed if slot is not None]
            needed |= used
        is_in_place = [bool(self._choose_reuses(step)) or step.accumulates for step in steps]
        return Plan(self.extra, steps, outputs, any(is_in_place))

    def _choose_reuses(self, step: Step) -> dict[int, int]:
        for slot, nbytes in step.writes:
            spare = set(step.finished) - set(step.reuses.values())
            own = [i for i in step.overwritable.get(slot, ()) if i in spare and i in self.unshared]
            if own and nbytes >= _SMALLEST_REUSE:
                step.reuses[slot] = own[0]
        return step.reuses

    def _sources(
        self, steps: Sequence[Step], guarded: Mapping[DagNode, DagNode]
    ) -> dict[DagNode, int]:
        """By node, since sharing a kernel with a spoiled value must not spoil another."""
        sources = {node: 1 << node.attr if node.op == "input" else 0 for node in self.roots.nodes}
        for step, group in zip(steps, self.groups, strict=True):
            sources |= dict.fromkeys(group.members, step.bit)
        all_checks = sum(self.check_bits.values())
        for node in self.roots.nodes:
            sources[node] |= self.check_bits.get(node, 0)
            for operand in node.inputs:
                sources[node] |= sources[operand]
            if node in guarded:  # A bad index leaves it its old value.
                sources[node] = sources[node] & ~all_checks | sources[guarded[node]]
        return sources

    def _output(self, view: View, sources: dict[DagNode, int]) -> Output:
        return Output(self.slots.get(view.base), view.offset, view.layout, sources[view.base])

    def _new_slot(self) -> int:
        self.extra.append(None)
        return self.given + len(self.extra) - 1

    def _step(self, group: FusedGroup) -> Step:
        first = next(iter(group.members))
        return self._routine(first) if first.op == "routine" else self._kernel(group, first)

    def _kernel(self, group: FusedGroup, first: DagNode) -> Step:
        block, bindings = describe(group, self.roots.roots, self.stored)
        program, geometry, numbers, checked = lower(block, self.target)
        recipe, kernels = (fused_kernel, program), self.kernels
        self.slots |= {node: self._new_slot() for node in bindings.results}
        indexers = [bindings.entries[entry] for entry in checked]
        runtime, layouts = kernels.runtime, [whole(node).layout for node in bindings.buffers]
        may_overwrite = runtime.can_overwrite and not group.is_closed
        return Step(
            program.name,
            lambda: runtime.reading(
                runtime.launcher(kernels.get(recipe).loaded, geometry, numbers), layouts
            ),
            reads=[self.slots[node] for node in bindings.buffers],
            writes=[(self.slots[n], n.size * n.dtype.itemsize) for n in bindings.results],
            scalars=[node.attr for node in bindings.scalars],
            base=self.slots[self.roots.operands[first][0].base] if first.op in UPDATES else None,
            accumulates=any(store.combine for store in program.stores),
            checked=tuple(map(_indexed_size, indexers)),
            check_bits=tuple(map(self._check_bit, indexers)),
            recipe=recipe,
            source=lambda: kernels.get(recipe).source,
            overwritable=self._overwritable(program, bindings) if may_overwrite else {},
        )

    def _check_bit(self, indexer: DagNode) -> int:
        if indexer not in self.check_bits:
            self.check_bits[indexer] = 1 << self._new_slot()
        return self.check_bits[indexer]

    def _overwritable(self, program: LoopProgram, bindings: Bindings) -> dict[int, list[int]]:
        nodes = [*bindings.buffers, *bindings.results]
        return {
            self.slots[nodes[result]]: [
                nodes[i].attr
                for i in inputs
                if nodes[i].op == "input" and nodes[i].size == nodes[result].size
            ]
            for result, inputs in program.overwritable().items()
        }

    def _routine(self, node: DagNode) -> Step:
        (routine, call), views = node.attr, self.roots.operands[node]
        sizes = [
            *(spec.nbytes for spec in call.outputs),
            *routine.scratch_for([view.layout for view in views]),
        ]
        writes = [(self._new_slot(), size) for size in sizes]
        self.slots |= {result: writes[result.attr][0] for result in self.results[node]}
        layouts, offsets = [view.layout for view in views], [view.offset for view in views]
        reads = [self.slots[view.base] for view in views]
        scalars = [each.attr for each in node.inputs if each.op == "scalar"]
        reading = self.kernels.runtime.reading
        return Step(
            routine.name,
            lambda: _moved(reading(routine.bind(layouts), layouts), offsets),
            reads,
            writes,
            scalars,
            source=lambda: routine.source,
        )


def _indexed_size(node: DagNode) -> int:
    if node.op == "checked_index":
        return int(node.attr)
    axis: int = node.attr if node.op == "gather" else node.attr[0]
    return node.inputs[0].shape[axis]


def _moved(launch: Launch, offsets: Sequence[int]) -> Launch:
    """`launch`, with its first buffers starting further on."""
    if not any(offsets):
        return launch

    def moved(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
        windows = [buffer.window(offset) for buffer, offset in zip(buffers, offsets, strict=False)]
        launch([*windows, *buffers[len(offsets) :]], scalars)

    return moved
