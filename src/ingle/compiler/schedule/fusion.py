"""Fuses statements, one for each materialized node, into kernels, and puts those in order.

Statements share a kernel if they loop over the same elements, and each reads the others only at the
current element or the current row. A row is the elements that reduce to one value.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.target import Target
from ingle.compiler.schedule.dag import UPDATES, DagNode, Pattern
from ingle.compiler.schedule.materialize import Materialization, Relation
from ingle.compiler.schedule.views import View

_MOST_NODES = 300
_SIBLING_DISTANCE = 100
"""How far apart in the program two readers of one value may be, to share a pass over it."""


class FusedGroup:
    """One launch: fused statements, or a single routine, update or scan."""

    def __init__(self, node: DagNode, bit: int, materialization: Materialization) -> None:
        self.is_standalone = node.op in ("routine", "scan", *UPDATES)
        self.size = node.inputs[0].size if node.op == "reduce" else node.size
        self.pattern: Pattern | None = node.attr[1] if node.op in ("reduce", "scan") else None
        self.members = {node: node.op == "reduce"}
        """Each statement, and whether it has one value per row and not per element."""
        inlined = materialization.statements.get(node)
        self.nodes = inlined.nodes if inlined else 0
        self.reads: set[tuple[DagNode, Relation, bool]] = {
            *((source, relation, False) for source, relation in (inlined.reads if inlined else ())),
            *((view.base, node, False) for view in materialization.operands.get(node, ())),
        }
        """Each materialized node that it reads, where, and whether once per row."""
        self.parents: set[FusedGroup] = set()
        self.children: set[FusedGroup] = set()
        self.order = node.order
        self.bits = bit
        self.ancestors = 0
        """The `bits` of every group that must run first. Each statement has one bit."""

    @property
    def rows(self) -> int:
        return math.prod(size for size, reduced in self.pattern or () if not reduced)


class Schedule(NamedTuple):
    """What fuses, and in what order. It names no buffer, kernel argument or launch size."""

    nodes: list[DagNode]
    groups: list[FusedGroup]
    materialized: set[DagNode]
    stored: set[DagNode]
    """The materialized nodes that reach memory: the outputs, and what other groups read."""
    operands: dict[DagNode, list[View]]
    outputs: list[View]


def _joins_per_row(host: FusedGroup, guest: FusedGroup) -> bool | None:
    """Whether `guest` would run per row of `host`, and not per element. `None` if neither fits."""
    if guest.size == host.size and guest.pattern in (None, host.pattern):
        return False
    return True if host.pattern and not guest.pattern and guest.size == host.rows else None


def _reads_line_up(
    reader: FusedGroup,
    reader_all_per_row: bool,
    producer: FusedGroup,
    source_all_per_row: bool,
    pattern: Pattern | None,
) -> bool:
    """Whether `reader` needs only the values that `producer` has at the same point of the loops."""
    for source, relation, per_row in reader.reads:
        if source in producer.members:
            reader_per_row = per_row or reader_all_per_row
            source_per_row = producer.members[source] or source_all_per_row
            if reader_per_row and not source_per_row:
                return False
            if relation != (None if reader_per_row == source_per_row else pattern):
                return False
    return True


def _has_indirect_path(first: FusedGroup, second: FusedGroup) -> bool:
    """Whether a third group must run between the two, so that fusing them would make a cycle."""
    return any(parent.ancestors & first.bits for parent in second.parents if parent is not first)


class _Grouper:
    def __init__(self, materialization: Materialization, target: Target) -> None:
        self.materialization, self.most_buffers = materialization, target.max_buffers
        self.group_of: dict[DagNode, FusedGroup] = {}
        self.readers: dict[DagNode, list[DagNode]] = defaultdict(list)

    def add(self, node: DagNode) -> None:
        if node.op == "result":
            self.group_of[node] = self.group_of[node.inputs[0]]
            return
        group = self.group_of[node] = FusedGroup(
            node, 1 << len(self.group_of), self.materialization
        )
        sources = [source for source, _, _ in group.reads if source in self.group_of]
        for parent in {self.group_of[source] for source in sources}:
            group.parents.add(parent)
            parent.children.add(group)
            group.ancestors |= parent.bits | parent.ancestors
        if group.is_standalone:
            return
        for other in sorted(
            {*sources, *self._sibling_readers(node, group)}, key=lambda n: -n.order
        ):
            self._try_to_merge(self.group_of[other], self.group_of[node])

    def _sibling_readers(self, node: DagNode, group: FusedGroup) -> list[DagNode]:
        """Recent readers of the same values. Fusing with them saves a pass over memory."""
        siblings = []
        for source in {source for source, relation, _ in group.reads if relation is None}:
            siblings += [
                n for n in self.readers[source][-2:] if node.order - n.order < _SIBLING_DISTANCE
            ]
            self.readers[source].append(node)
        return siblings

    def _try_to_merge(self, a: FusedGroup, b: FusedGroup) -> None:
        if a is b or a.is_standalone or a.nodes + b.nodes > _MOST_NODES:
            return
        host, guest = (a, b) if a.pattern or not b.pattern else (b, a)
        guest_per_row = _joins_per_row(host, guest)
        if guest_per_row is None or _has_indirect_path(a, b) or _has_indirect_path(b, a):
            return
        buffers = {*a.members, *b.members, *(source for source, _, _ in a.reads | b.reads)}
        if (
            len(buffers) + self.materialization.extra_bindings(buffers) < self.most_buffers
            and _reads_line_up(host, False, guest, guest_per_row, host.pattern)
            and _reads_line_up(guest, guest_per_row, host, False, host.pattern)
        ):
            self._merge(host, guest, guest_per_row)

    def _merge(self, host: FusedGroup, guest: FusedGroup, guest_per_row: bool) -> None:
        host.members |= {node: per_row or guest_per_row for node, per_row in guest.members.items()}
        host.reads |= {
            (source, relation, per_row or guest_per_row)
            for source, relation, per_row in guest.reads
        }
        host.nodes += guest.nodes
        host.order = max(host.order, guest.order)
        host.bits |= guest.bits
        host.ancestors = (host.ancestors | guest.ancestors) & ~host.bits
        self.group_of |= dict.fromkeys(guest.members, host)
        for parent in guest.parents:
            parent.children.remove(guest)
            parent.children.add(host)
        for child in guest.children:
            child.parents.remove(guest)
            child.parents.add(host)
        host.parents = (host.parents | guest.parents) - {host, guest}
        host.children = (host.children | guest.children) - {host, guest}
        inherited, pending = host.bits | host.ancestors, list(host.children)
        while pending:
            descendant = pending.pop()
            if inherited & ~descendant.ancestors:
                descendant.ancestors |= inherited
                pending += descendant.children


def schedule(outputs: Sequence[DagNode], target: Target) -> Schedule:
    found = Materialization(outputs, target)
    groups = _partition(found, target)
    stored = {view.base for view in found.outputs}
    for group in groups:
        stored.update(source for source, _, _ in group.reads if source not in group.members)
    return Schedule(found.nodes, groups, found.materialized, stored, found.operands, found.outputs)


def _partition(materialization: Materialization, target: Target) -> list[FusedGroup]:
    """The launches, each after those that it reads, and otherwise in program order."""
    grouper = _Grouper(materialization, target)
    for node in materialization.nodes:
        if node in materialization.materialized and node.op not in ("input", "empty"):
            grouper.add(node)
    groups = list(dict.fromkeys(grouper.group_of.values()))
    waiting = {group: len(group.parents) for group in groups}
    ready = [(group.order, group.bits, group) for group in groups if not group.parents]
    heapq.heapify(ready)
    ordered = []
    while ready:
        ordered.append(heapq.heappop(ready)[-1])
        for child in ordered[-1].children:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, (child.order, child.bits, child))
    assert len(ordered) == len(groups)
    return ordered
