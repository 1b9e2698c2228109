"""Joins statements into kernels, and puts those in order.

Statements share a kernel if they loop over the same elements, and each reads the others only at
the element or the row that the loop is at.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict

from ingle.compiler.kernel.target import Target
from ingle.compiler.schedule.dag import UPDATES, DagNode, Pattern
from ingle.compiler.schedule.materialize import Materialization, Relation

_MOST_NODES = 300
_NEARBY = 100
"""How far apart in the program two readers of one value may be, to share a pass over it."""


class FusedGroup:
    """One launch: fused statements, or a single routine, update or scan."""

    def __init__(self, node: DagNode, bit: int, roots: Materialization) -> None:
        self.is_closed = node.op in ("routine", "scan", *UPDATES)
        self.size = node.inputs[0].size if node.op == "reduce" else node.size
        self.pattern: Pattern | None = node.attr[1] if node.op in ("reduce", "scan") else None
        self.members = {node: node.op == "reduce"}
        """Each statement, and whether it has one value for a whole row."""
        inlined = roots.statements.get(node)
        self.nodes = inlined.nodes if inlined else 0
        self.reads: set[tuple[DagNode, Relation, bool]] = {
            *((root, how, False) for root, how in (inlined.reads if inlined else ())),
            *((view.base, node, False) for view in roots.operands.get(node, ())),
        }
        """Each root that is read, where, and whether once for a whole row."""
        self.parents: set[FusedGroup] = set()
        self.children: set[FusedGroup] = set()
        self.order = node.order
        self.bits = bit
        self.above = 0
        """The `bits` of every group that must run first."""

    @property
    def rows(self) -> int:
        return math.prod(size for size, reduced in self.pattern or () if not reduced)


def _joins_per_row(host: FusedGroup, guest: FusedGroup) -> bool | None:
    """Whether the guest's statements would be per row or per element. `None` if neither fits."""
    if guest.size == host.size and guest.pattern in (None, host.pattern):
        return False
    return True if host.pattern and not guest.pattern and guest.size == host.rows else None


def _reads_line_up(
    reader: FusedGroup,
    reader_lifted: bool,
    source: FusedGroup,
    source_lifted: bool,
    pattern: Pattern | None,
) -> bool:
    for root, how, per_row in reader.reads:
        if root in source.members:
            reader_per_row, root_per_row = (
                per_row or reader_lifted,
                source.members[root] or source_lifted,
            )
            if reader_per_row and not root_per_row:
                return False
            if how != (None if reader_per_row == root_per_row else pattern):
                return False
    return True


def _has_detour(first: FusedGroup, second: FusedGroup) -> bool:
    """Whether a third group must run between the two."""
    return any(parent.above & first.bits for parent in second.parents if parent is not first)


class _Grouper:
    def __init__(self, roots: Materialization, target: Target) -> None:
        self.roots, self.most_buffers = roots, target.max_buffers
        self.group_of: dict[DagNode, FusedGroup] = {}
        self.readers: dict[DagNode, list[DagNode]] = defaultdict(list)

    def add(self, node: DagNode) -> None:
        if node.op == "result":
            self.group_of[node] = self.group_of[node.inputs[0]]
            return
        group = self.group_of[node] = FusedGroup(node, 1 << len(self.group_of), self.roots)
        sources = [root for root, _, _ in group.reads if root in self.group_of]
        for parent in {self.group_of[root] for root in sources}:
            group.parents.add(parent)
            parent.children.add(group)
            group.above |= parent.bits | parent.above
        if group.is_closed:
            return
        for other in sorted({*sources, *self._fellow_readers(node, group)}, key=lambda n: -n.order):
            self._try_to_join(self.group_of[other], self.group_of[node])

    def _fellow_readers(self, node: DagNode, group: FusedGroup) -> list[DagNode]:
        fellows = []
        for root in {root for root, how, _ in group.reads if how is None}:
            fellows += [n for n in self.readers[root][-2:] if node.order - n.order < _NEARBY]
            self.readers[root].append(node)
        return fellows

    def _try_to_join(self, a: FusedGroup, b: FusedGroup) -> None:
        if a is b or a.is_closed or a.nodes + b.nodes > _MOST_NODES:
            return
        host, guest = (a, b) if a.pattern or not b.pattern else (b, a)
        lifted = _joins_per_row(host, guest)
        if lifted is None or _has_detour(a, b) or _has_detour(b, a):
            return
        buffers = {*a.members, *b.members, *(root for root, _, _ in a.reads | b.reads)}
        if (
            len(buffers) + self.roots.extra_bindings(buffers) < self.most_buffers
            and _reads_line_up(host, False, guest, lifted, host.pattern)
            and _reads_line_up(guest, lifted, host, False, host.pattern)
        ):
            self._join(host, guest, lifted)

    def _join(self, host: FusedGroup, guest: FusedGroup, lifted: bool) -> None:
        host.members |= {node: per_row or lifted for node, per_row in guest.members.items()}
        host.reads |= {(root, how, per_row or lifted) for root, how, per_row in guest.reads}
        host.nodes += guest.nodes
        host.order = max(host.order, guest.order)
        host.bits |= guest.bits
        host.above = (host.above | guest.above) & ~host.bits
        self.group_of |= dict.fromkeys(guest.members, host)
        for parent in guest.parents:
            parent.children.remove(guest)
            parent.children.add(host)
        for child in guest.children:
            child.parents.remove(guest)
            child.parents.add(host)
        host.parents = (host.parents | guest.parents) - {host, guest}
        host.children = (host.children | guest.children) - {host, guest}
        inherited, pending = host.bits | host.above, list(host.children)
        while pending:
            below = pending.pop()
            if inherited & ~below.above:
                below.above |= inherited
                pending += below.children


def partition(roots: Materialization, target: Target) -> list[FusedGroup]:
    """The launches, each after those that it reads, and otherwise in program order."""
    grouper = _Grouper(roots, target)
    for node in roots.nodes:
        if node in roots.roots and node.op not in ("input", "empty"):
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
