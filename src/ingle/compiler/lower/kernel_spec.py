"""A fused group as hashable data, so that the same group in another layer is lowered only once."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.compiler.layout import restride
from ingle.compiler.schedule.dag import UPDATES, VIEWS, DagNode, Pattern, pattern_of
from ingle.compiler.schedule.fusion import FusedGroup, Schedule
from ingle.compiler.schedule.views import whole
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, contiguous_strides, with_size


class SpecEntry(NamedTuple):
    """A node, with its inputs by position. Two ops are new: "buffer", whose `attr` is a layout,
    and "view", whose `attr` is strides and an offset over its input in row-major order. An update
    doesn't list the memory that it updates."""

    op: str
    inputs: tuple[int, ...]
    shape: Shape
    dtype: DType
    attr: Any


class Member(NamedTuple):
    entry: int
    per_row: bool
    is_stored: bool


class KernelSpec(NamedTuple):
    entries: tuple[SpecEntry, ...]
    members: tuple[Member, ...]
    pattern: Pattern
    """The loop nest."""


class SpecNodes(NamedTuple):
    """The DAG nodes behind a spec's buffers, scalars, stored members and entries, in order."""

    buffers: list[DagNode]
    scalars: list[DagNode]
    results: list[DagNode]
    entries: list[DagNode]


def describe(group: FusedGroup, schedule: Schedule) -> tuple[KernelSpec, SpecNodes]:
    entries: list[SpecEntry] = []
    positions: dict[DagNode, int] = {}
    found = SpecNodes([], [], [], [])

    def visit(node: DagNode) -> int:
        if node in positions:
            return positions[node]
        op, inputs, attr = node.op, node.inputs, node.attr
        if node in schedule.materialized and node not in group.members:
            op, inputs, attr = "buffer", (), whole(node).layout
            found.buffers.append(node)
        elif op == "scalar":
            attr = None
            found.scalars.append(node)
        elif op in VIEWS:
            shape = inputs[0].shape
            op, attr = "view", restride(op, attr, shape, contiguous_strides(shape))
        elif op in UPDATES:
            inputs = inputs[1:]
        entry = SpecEntry(op, tuple([visit(each) for each in inputs]), node.shape, node.dtype, attr)
        positions[node] = len(entries)
        entries.append(entry)
        found.entries.append(node)
        return positions[node]

    nodes, stored = sorted(group.members, key=lambda node: node.order), schedule.stored
    members = tuple(Member(visit(node), group.members[node], node in stored) for node in nodes)
    found.results.extend(node for node in nodes if node in stored)
    return KernelSpec(tuple(entries), members, _loops(group, nodes[0])), found


def _loops(group: FusedGroup, first: DagNode) -> Pattern:
    if first.op == "write_slice":
        return ((first.inputs[1].size, False),)
    if first.op == "scatter":
        shape, (axis, _, in_order) = first.inputs[2].shape, first.attr
        return pattern_of(shape, with_size(shape, axis, 1) if in_order else shape)
    return group.pattern or ((group.size, False),)
