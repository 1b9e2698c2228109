"""Fuses statements, one for each materialized node, into kernels, and puts those in order.

Statements share a kernel if they loop over the same elements, and each reads the others only at the
current element or the current row. A row is the elements that reduce to one value.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from ingle.compiler.kernel.target import Target
from ingle.compiler.schedule.dag import UPDATES, DagNode, Pattern
from ingle.compiler.schedule.materialize import Materialization, Relation
from ingle.core.symbolic import probably_less, surely_equal

_MOST_NODES = 300
_SIBLING_DISTANCE = 100
"""How far apart in the program two readers of one value may be, to share a pass over it."""
_SMALL_GUEST_DISTANCE = 400
"""The same for a reduction and a statement on its result, which stores little."""
_SMALL = 1 << 12
_LARGE, _LARGE_IF_AWAITED = 1 << 17, 1 << 12
"""In elements. From this size on, how long a value lives matters more than one launch. A group that
others wait for delays those too."""

_Members: TypeAlias = dict[DagNode, bool]
"""Each statement of a group, and whether it has one value per row and not per element."""
_Reads: TypeAlias = set[tuple[DagNode, Relation, bool]]
"""Each materialized node that a group reads, where, and whether once per row."""


class FusedGroup:
    """One launch: fused statements, or a single routine, update or scan."""

    def __init__(self, node: DagNode, bit: int, materialization: Materialization) -> None:
        self.is_standalone = node.op in ("routine", "scan", *UPDATES)
        self.size = node.inputs[0].size if node.op == "reduce" else node.size
        self.pattern: Pattern | None = node.attr[1] if node.op in ("reduce", "scan") else None
        self.members: _Members = {node: node.op == "reduce"}
        inlined = materialization.statements.get(node)
        self.nodes = inlined.nodes if inlined else 0
        self.reads: _Reads = {
            *((source, relation, False) for source, relation in (inlined.reads if inlined else ())),
            *((view.base, node, False) for view in materialization.operands.get(node, ())),
        }
        self.parents: set[FusedGroup] = set()
        self.children: set[FusedGroup] = set()
        self.order = node.order
        self.bits = bit
        self.ancestors = 0
        """The `bits` of every group that must run first. Each statement has one bit."""

    @property
    def rows(self) -> int:
        return math.prod(size for size, reduced in self.pattern or () if not reduced)


class Schedule(Materialization):
    """What fuses, and in what order. It names no buffer, kernel argument or launch size."""

    def __init__(self, outputs: Sequence[DagNode], target: Target) -> None:
        super().__init__(outputs, target)
        self.stored = {view.base for view in self.outputs}
        """The materialized nodes that reach memory: the outputs, and what other groups read."""
        groups = _Grouper(self, target).groups()
        for group in groups if target.starts_early else ():
            if _is_preparation(group) and self.stored.isdisjoint(group.members):
                group.order = 0  # Side by side, these launches overlap.
        self.groups = _in_launch_order(groups)
        for group in self.groups:
            self.stored.update(node for node, _, _ in group.reads if node not in group.members)


def _is_preparation(group: FusedGroup) -> bool:
    """Whether it makes a little from float inputs alone, such as a fixed batch norm's scale."""
    is_plain = all(node.dtype.kind == "float" and at is None for node, at, _ in group.reads)
    is_first = not (group.parents or group.is_standalone)
    return is_plain and is_first and probably_less(group.size, _SMALL)


def _joins_per_row(host: FusedGroup, guest: FusedGroup) -> bool | None:
    """Whether `guest` would run per row of `host`, and not per element. `None` if neither fits."""
    if guest.pattern:
        return False if surely_equal(guest.pattern, host.pattern) else None
    if surely_equal(guest.size, host.size):
        return False
    return True if host.pattern and surely_equal(guest.size, host.rows) else None


def _reads_line_up(reads: _Reads, members: _Members, pattern: Pattern | None) -> bool:
    """Whether `reads` need only the values that `members` have at the same point of the loops."""
    for source, relation, per_row in reads:
        if source in members:
            if per_row and not members[source]:
                return False
            if not surely_equal(relation, None if per_row == members[source] else pattern):
                return False
    return True


def _has_indirect_path(first: FusedGroup, second: FusedGroup) -> bool:
    """Whether a third group must run between the two, so that fusing them would make a cycle."""
    return any(parent.ancestors & first.bits for parent in second.parents if parent is not first)


def _lengthens_lives(a: FusedGroup, b: FusedGroup) -> bool:
    """Whether fusing would move a large loop far through the program, and so hold its memory.

    A checkpoint's recomputation would join the forward pass, or a bias's gradient would wait for
    the optimizer. Only an elementwise group that nothing else waits for can move at no cost.
    """
    early, late = (a, b) if a.order < b.order else (b, a)
    distance, is_awaited = late.order - early.order, not early.children <= {late}
    if distance < _SIBLING_DISTANCE or not (early.pattern or is_awaited):
        return False
    if distance < _SMALL_GUEST_DISTANCE and not surely_equal(early.size, late.size):
        return False
    return not probably_less(early.size, _LARGE_IF_AWAITED if is_awaited else _LARGE)


class _Grouper:
    def __init__(self, materialization: Materialization, target: Target) -> None:
        self.materialization, self.most_buffers = materialization, target.max_buffers
        self.group_of: dict[DagNode, FusedGroup] = {}
        self.readers: dict[DagNode, list[DagNode]] = defaultdict(list)

    def groups(self) -> list[FusedGroup]:
        for node in self.materialization.nodes:
            if node in self.materialization.materialized and node.op not in ("input", "empty"):
                self._add(node)
        return list(dict.fromkeys(self.group_of.values()))

    def _add(self, node: DagNode) -> None:
        if node.op == "result":
            self.group_of[node] = self.group_of[node.inputs[0]]
            return
        group = FusedGroup(node, 1 << len(self.group_of), self.materialization)
        self.group_of[node] = group
        sources = [source for source, _, _ in group.reads if source in self.group_of]
        for parent in {self.group_of[source] for source in sources}:
            group.parents.add(parent)
            parent.children.add(group)
            group.ancestors |= parent.bits | parent.ancestors
        if group.is_standalone:
            return
        candidates = {*sources, *self._sibling_readers(node, group)}
        for other in sorted(candidates, key=lambda n: -n.order):
            self._try_to_merge(self.group_of[other], self.group_of[node])

    def _sibling_readers(self, node: DagNode, group: FusedGroup) -> list[DagNode]:
        """Recent readers of the same values. Fusing with them saves a pass over memory.

        One kernel's partial results count as one value, so their next stages share a launch.
        """
        siblings = []
        for source in {source for source, relation, _ in group.reads if relation is None}:
            is_next_stage = node.op == source.op == "reduce"
            values = self.group_of[source].members if is_next_stage else [source]
            recent = [reader for value in values for reader in self.readers[value][-2:]]
            siblings += [n for n in recent if node.order - n.order < _SIBLING_DISTANCE]
            self.readers[source].append(node)
        return siblings

    def _try_to_merge(self, a: FusedGroup, b: FusedGroup) -> None:
        if a is b or a.is_standalone or a.nodes + b.nodes > _MOST_NODES:
            return
        host, guest = (a, b) if a.pattern or not b.pattern else (b, a)
        guest_per_row = _joins_per_row(host, guest)
        if guest_per_row is None or _has_indirect_path(a, b) or _has_indirect_path(b, a):
            return
        if _lengthens_lives(a, b):
            return
        members, reads = guest.members, guest.reads
        if guest_per_row:
            members = dict.fromkeys(members, True)
            reads = {(n, where, True) for n, where, _ in reads}
        buffers = {*a.members, *b.members, *(source for source, _, _ in a.reads | b.reads)}
        if (
            len(buffers) + self.materialization.extra_bindings(buffers) < self.most_buffers
            and _reads_line_up(host.reads, members, host.pattern)
            and _reads_line_up(reads, host.members, host.pattern)
        ):
            host.members |= members
            host.reads |= reads
            self._merge(host, guest)

    def _merge(self, host: FusedGroup, guest: FusedGroup) -> None:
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


def _in_launch_order(groups: list[FusedGroup]) -> list[FusedGroup]:
    """Each group after those that it reads, and otherwise in program order."""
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
