"""Decides which nodes are materialized: computed once, by a statement of their own.

Every other node is inlined, and so recomputed, in each statement that uses it. A materialized node
reaches memory only if it is an output or another kernel reads it.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.transcendental import PORTABLE
from ingle.compiler.schedule.dag import (
    UPDATES,
    VIEWS,
    DagNode,
    Pattern,
    is_transpose,
    needed_by,
    pattern_of,
)
from ingle.compiler.schedule.views import View, as_view, whole
from ingle.core.symbolic import probably_less, surely_equal

Relation: TypeAlias = Pattern | DagNode | None
"""Where a statement reads a materialized node: at its own position (`None`), broadcast by a
pattern, or at some other position that the given node, such as a permute or a gather, computes."""

Read: TypeAlias = tuple[DagNode, Relation]

_ALWAYS_MATERIALIZED = UPDATES | {"input", "empty", "reduce", "scan", "routine", "result"}
_COSTS = dict.fromkeys((*VIEWS, "copy", "iota", "scalar", "bitcast"), 0)
_COSTS |= dict.fromkeys(("divide", "sqrt", "gather", "checked_index", "overlay"), 4)
_COSTS |= dict.fromkeys(("exp", "log", "tanh", "erf", "floor_divide", "remainder"), 14)
_COSTS |= dict.fromkeys(("expm1", "log1p", "log2", "log10", "pow", "sin", "cos", "tan"), 100)
_COSTS |= dict.fromkeys(("asin", "acos", "atan", "atan2", "sinh", "cosh"), 100)
_COSTS |= dict.fromkeys(("asinh", "acosh", "atanh", *PORTABLE), 100)
_COSTS["threefry"] = 50
_MOST_RECOMPUTED = 40
"""The highest cost, in `_COSTS`' units of about one addition, that several users recompute."""
_MOST_BROADCAST = 2
"""The highest cost that is recomputed for each element of a broadcast."""
_MOST_SERIAL = 6
"""The highest cost that is inlined into a loop with no vectors."""
_MOST_NODES = 100


class InlineCost(NamedTuple):
    """What one element of a node takes, with all that is inlined into it."""

    reads: frozenset[Read]
    cost: int
    nodes: int
    is_uniform: bool = False
    """It depends on scalars only, so a kernel computes it once."""


def _values_position(update: DagNode) -> int:
    return 1 if update.op == "write_slice" else 2


class Materialization:
    def __init__(self, outputs: Sequence[DagNode], target: Target) -> None:
        self.nodes = needed_by(outputs)
        self.materialized = {node for node in self.nodes if node.op in _ALWAYS_MATERIALIZED}
        self.operands: dict[DagNode, list[View]] = {}
        """The memory that each routine reads, and that each update starts from."""
        self.statements: dict[DagNode, InlineCost] = {}
        self._inlined: dict[DagNode, InlineCost] = {}
        self._demand: dict[DagNode, int] = defaultdict(int)
        """How many elements of each node its users read in all."""
        self._broadcast: set[DagNode] = set()
        self._rearranged: set[DagNode] = set()
        """Nodes that are read through a layout op other than a reshape."""
        self._overlays: dict[DagNode, DagNode] = {}
        """The overlay that each node is a part of. It computes every part for all its elements."""
        self._serial: set[DagNode] = set()
        """What a CPU's scatter reads, which goes one element at a time."""
        self._most_reads = max((target.max_buffers - 2) // 3, 1)  # Besides a result and flags.
        self._binding_bytes = target.binding_bytes
        for node in list(self.nodes):
            if node.op == "routine":
                self.operands[node] = self._routine_operands(node)
            elif node.op in UPDATES:
                self.operands[node] = [self._update_base(node)]
                self._keep_copied_values(node)
                if node.op == "scatter" and not target.is_gpu:
                    self._serial.update(node.inputs[1:3])
        self.materialized.update(node for node in outputs if node.op not in VIEWS)
        self.outputs = [self._output(node) for node in outputs]
        self._count_uses()
        self._inline_the_rest()

    def extra_bindings(self, nodes: Iterable[DagNode]) -> int:
        """How many bindings these nodes need beyond one each, where a binding's size is limited."""
        most = self._binding_bytes
        return sum((_bound_bytes(node) - 1) // most for node in nodes) if most else 0

    def _materialize(self, view: View) -> View:
        self.materialized.add(view.base)
        return view

    def _output(self, node: DagNode) -> View:
        view = as_view(node, self.materialized)
        is_a_part = view.base not in self.materialized and probably_less(node.size, view.base.size)
        return self._materialize(whole(node) if is_a_part else view)

    def _routine_operands(self, node: DagNode) -> list[View]:
        views = []
        for position, operand in enumerate(node.inputs):
            if operand.op == "scalar":
                continue
            choices = [as_view(operand, self.materialized), as_view(operand)]
            # Libraries read a transpose for free, and copying one is slow.
            if is_transpose(operand):
                choices.append(as_view(operand, operand.inputs))
            accepted = (view for view in choices if node.attr[0].accepts(position, view.layout))
            views.append(self._materialize(next(accepted, None) or self._dense(node, position)))
        return views

    def _dense(self, user: DagNode, position: int) -> View:
        """An operand in memory of its own, in row-major order."""
        operand = user.inputs[position]
        return whole(operand if operand.layout is None else self._copy_operand(user, position))

    def _copy_operand(self, user: DagNode, position: int) -> DagNode:
        operand = user.inputs[position]
        copy = DagNode("copy", [operand], operand.shape, operand.dtype, None, user.order - 0.25)
        user.inputs = (*user.inputs[:position], copy, *user.inputs[position + 1 :])
        bisect.insort(self.nodes, copy, key=lambda node: node.order)
        return copy

    def _update_base(self, node: DagNode) -> View:
        view = as_view(node.inputs[0], self.materialized)
        is_all_of_it = view.layout.is_contiguous and surely_equal(
            (view.layout.size, view.offset), (view.base.size, 0)
        )
        return self._materialize(view if is_all_of_it else self._dense(node, 0))

    def _keep_copied_values(self, update: DagNode) -> None:
        """Copy a view where the program did, or it would hold an earlier update's base."""
        values = update.inputs[_values_position(update)]
        while values.op in VIEWS:
            values = values.inputs[0]
        if values.op == "copy" and (layout := values.inputs[0].layout) and layout.is_view:
            self.materialized.add(values)

    def _inline_the_rest(self) -> None:
        for node in list(self.nodes):
            if node.op not in ("input", "empty", "routine", "result"):
                if node.op in UPDATES:
                    self._unalias(node)
                own = self._inlined[node] = self._inline_cost(node)
                if node in self.materialized or self._is_worth_materializing(node, own):
                    self.materialized.add(node)
                    self.statements[node] = own
            if node in self.materialized:
                self._inlined[node] = _cost_of_reading(node)

    def _unalias(self, update: DagNode) -> None:
        """Copy an update's values first if they may be read from the memory that it overwrites."""
        base, position = self.operands[update][0].base, _values_position(update)
        values = update.inputs[position]
        if values not in self.materialized and any(
            source is base
            or (source.layout and source.layout.is_view and source.dtype is base.dtype)
            for source, _ in self._inlined[values].reads
        ):
            # A new node, since earlier users have already inlined this one.
            copy = self._copy_operand(update, position)
            self.materialized.add(copy)
            self.statements[copy] = self._inline_cost(copy)
            self._inlined[copy] = _cost_of_reading(copy)

    def _count_uses(self) -> None:
        demand, broadcast = self._demand, self._broadcast
        for user in reversed(self.nodes):
            is_inlined_view = user.op in VIEWS and user not in self.materialized
            # A half value is smaller to store than its widened copy, so it takes that one's users.
            widens = user.op == "cast" and user.inputs[0].dtype.is_half and user.dtype.itemsize > 2
            passes_on = is_inlined_view or (widens and user not in self.materialized)
            for node in set(user.inputs):
                whole_input = user.op in ("reduce", "overlay", "routine", *UPDATES)
                asked = demand[user] if passes_on else node.size if whole_input else user.size
                demand[node] += asked
                if user.op == "overlay" and node is user.inputs[1]:
                    self._overlays[node] = user
                elif is_inlined_view and user in self._overlays:
                    self._overlays[node] = self._overlays[user]
                repeats = not whole_input and probably_less(node.size, user.size)
                if repeats or (is_inlined_view and user in broadcast):
                    broadcast.add(node)
                if is_inlined_view and (user.op != "reshape" or user in self._rearranged):
                    self._rearranged.add(node)

    def _is_worth_materializing(self, node: DagNode, own: InlineCost) -> bool:
        reads = len(own.reads) + self.extra_bindings(source for source, _ in own.reads)
        if own.nodes > _MOST_NODES or (len(own.reads) > 1 and reads > self._most_reads):
            return True
        if node in self._serial and own.cost > _MOST_SERIAL:
            return True
        if own.is_uniform or node.op in VIEWS:
            return False
        if node in self._rearranged and any(n.op == "reduce" and not at for n, at in own.reads):
            return True  # Free in the reduction's kernel; inlined, it may need a kernel of its own.
        if (overlay := self._overlays.get(node)) and own.cost >= _COSTS["exp"]:
            stored = (own.cost + _MOST_RECOMPUTED) * node.size
            if probably_less(stored, own.cost * overlay.size):
                return True
        if node in self._broadcast:
            return own.cost > _MOST_BROADCAST or len(own.reads) > 1
        if not probably_less(node.size, self._demand[node]):
            return False
        big_reads = (source for source, relation in own.reads if not isinstance(relation, tuple))
        traffic = sum(source.dtype.itemsize for source in big_reads)
        return own.cost > _MOST_RECOMPUTED or traffic > max(node.dtype.itemsize, 4)

    def _inline_cost(self, node: DagNode) -> InlineCost:
        operands = dict.fromkeys(node.inputs[1:] if node.op in UPDATES else node.inputs)
        parts = [self._inlined[operand] for operand in operands]
        reads = frozenset(
            (source, _compose(outer, relation, node))
            for operand, part in zip(operands, parts, strict=True)
            if part.reads
            for outer in [_relation(node, operand)]
            for source, relation in part.reads
        )
        is_uniform = node.op not in ("iota", "gather", "checked_index", "overlay") and all(
            p.is_uniform for p in parts
        )
        cost = 0 if is_uniform else _COSTS.get(node.op, 1) + sum(part.cost for part in parts)
        nodes = (node.op != "scalar") + sum(part.nodes for part in parts)
        return InlineCost(reads, cost, nodes, is_uniform)


def _bound_bytes(node: DagNode) -> int:
    if node.layout and node.layout.is_view:
        low, high = node.layout.span
        return high - low + 512  # A binding is aligned at each end.
    return max(node.size * node.dtype.itemsize, 1)


def _cost_of_reading(source: DagNode) -> InlineCost:
    return InlineCost(frozenset([(source, None)]), 0, 0)


def _relation(user: DagNode, operand: DagNode) -> Relation:
    if user.op in ("reshape", "reduce", "scan"):
        return None
    if user.op == "gather" and operand is user.inputs[0]:
        return user
    if user.op in ("permute", "slice", "unfold", "overlay", *UPDATES):
        return user
    if surely_equal(user.size, operand.size):
        return None
    return pattern_of(user.shape, operand.shape)


def _compose(outer: Relation, inner: Relation, user: DagNode) -> Relation:
    if outer is None:
        return inner
    return outer if inner is None else user
