"""Decides which nodes are computed once, by a statement of their own: the roots.

Every other node is computed again inside each statement that needs it.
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

Relation: TypeAlias = Pattern | DagNode | None
"""Where a root is read: at the reader's own position (`None`), broadcast by a pattern, or
somewhere else that a node decides."""

Read: TypeAlias = tuple[DagNode, Relation]

_ALWAYS_ROOTS = frozenset(("input", "empty", "reduce", "scan", "routine", "result", *UPDATES))
_COSTS = dict.fromkeys((*VIEWS, "copy", "iota", "scalar", "bitcast"), 0)
_COSTS |= dict.fromkeys(("divide", "sqrt", "gather", "checked_index", "overlay"), 4)
_COSTS |= dict.fromkeys(("exp", "log", "tanh", "erf", "floor_divide", "remainder"), 14)
_COSTS |= dict.fromkeys(("expm1", "log1p", "log2", "log10", "pow", "sin", "cos", "tan"), 100)
_COSTS |= dict.fromkeys(("asin", "acos", "atan", "atan2", "sinh", "cosh"), 100)
_COSTS |= dict.fromkeys(("asinh", "acosh", "atanh", *PORTABLE), 100)
_MOST_RECOMPUTED = 40
_MOST_BROADCAST = 2
_MOST_NODES = 100


class Inlined(NamedTuple):
    """What computing one element of a node takes."""

    reads: frozenset[Read]
    cost: int
    nodes: int
    is_uniform: bool = False
    """It depends on scalars only, so a kernel computes it once."""


class Materialization:
    def __init__(self, outputs: Sequence[DagNode], target: Target) -> None:
        self.nodes = needed_by(outputs)
        self.roots = {node for node in self.nodes if node.op in _ALWAYS_ROOTS}
        self.operands: dict[DagNode, list[View]] = {}
        """The memory that each routine reads, and that each update starts from."""
        self.statements: dict[DagNode, Inlined] = {}
        self._rearranged: set[DagNode] = set()
        self._most_reads = max((target.max_buffers - 2) // 3, 1)  # Besides a result and flags.
        self._binding_bytes = target.binding_bytes
        for node in list(self.nodes):
            if node.op == "routine":
                self.operands[node] = self._routine_operands(node)
            elif node.op in UPDATES:
                self.operands[node] = [self._update_base(node)]
        self.roots.update(node for node in outputs if node.op not in VIEWS)
        self.outputs = [self._output(node) for node in outputs]
        self._inline_the_rest()

    def extra_bindings(self, nodes: Iterable[DagNode]) -> int:
        """What their memory takes of a kernel's buffers, beyond one each."""
        most = self._binding_bytes
        return sum((_bound_bytes(node) - 1) // most for node in nodes) if most else 0

    def _stored(self, view: View) -> View:
        self.roots.add(view.base)
        return view

    def _output(self, node: DagNode) -> View:
        view = as_view(node, self.roots)
        is_a_part = view.base not in self.roots and node.size < view.base.size
        return self._stored(whole(node) if is_a_part else view)

    def _routine_operands(self, node: DagNode) -> list[View]:
        views = []
        for position, operand in enumerate(node.inputs):
            if operand.op == "scalar":
                continue
            choices = [as_view(operand, self.roots), as_view(operand)]
            if is_transpose(operand):  # A transposing copy is slow, and libraries need none.
                choices.append(as_view(operand, operand.inputs))
            accepted = (view for view in choices if node.attr[0].accepts(position, view.layout))
            views.append(self._stored(next(accepted, None) or self._dense(node, position)))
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
        view = as_view(node.inputs[0], self.roots)
        is_all_of_it = view.layout.is_contiguous and view.layout.size == view.base.size
        return self._stored(view if is_all_of_it and not view.offset else self._dense(node, 0))

    def _inline_the_rest(self) -> None:
        demand, broadcast = self._demand()
        inlined: dict[DagNode, Inlined] = {}
        for node in list(self.nodes):
            if node.op not in ("input", "empty", "routine", "result"):
                if node.op in UPDATES:
                    self._unalias(node, inlined)
                own = inlined[node] = self._combine(node, inlined)
                if node in self.roots or self._is_worth_storing(node, own, demand, broadcast):
                    self.roots.add(node)
                    self.statements[node] = own
            if node in self.roots:
                inlined[node] = _read_of(node)

    def _unalias(self, update: DagNode, inlined: dict[DagNode, Inlined]) -> None:
        """Values that may come from the updated memory are stored first, so that it is free."""
        base, position = self.operands[update][0].base, 1 if update.op == "write_slice" else 2
        values = update.inputs[position]
        if values not in self.roots and any(
            root is base or (root.layout and root.layout.is_view and root.dtype is base.dtype)
            for root, _ in inlined[values].reads
        ):
            copy = self._copy_operand(update, position)  # Earlier users have inlined the values.
            self.roots.add(copy)
            self.statements[copy], inlined[copy] = self._combine(copy, inlined), _read_of(copy)

    def _demand(self) -> tuple[dict[DagNode, int], set[DagNode]]:
        """How many elements each node's users ask of it, and which nodes they broadcast."""
        demand: dict[DagNode, int] = defaultdict(int)
        broadcast = set()
        for user in reversed(self.nodes):
            passes_on = user.op in VIEWS and user not in self.roots
            for node in set(user.inputs):
                whole_input = user.op in ("reduce", "overlay", "routine", *UPDATES)
                asked = demand[user] if passes_on else node.size if whole_input else user.size
                demand[node] += asked
                repeats = not whole_input and user.size > node.size
                if repeats or (passes_on and user in broadcast):
                    broadcast.add(node)
                if passes_on and (user.op != "reshape" or user in self._rearranged):
                    self._rearranged.add(node)
        return demand, broadcast

    def _is_worth_storing(
        self, node: DagNode, own: Inlined, demand: dict[DagNode, int], broadcast: set[DagNode]
    ) -> bool:
        reads = len(own.reads) + self.extra_bindings(root for root, _ in own.reads)
        if own.nodes > _MOST_NODES or (len(own.reads) > 1 and reads > self._most_reads):
            return True
        if own.is_uniform or node.op in VIEWS:
            return False
        if node in self._rearranged and any(r.op == "reduce" and not how for r, how in own.reads):
            return True  # It costs nothing in the reduction's kernel, and may need its own later.
        if node in broadcast:
            return own.cost > _MOST_BROADCAST or len(own.reads) > 1
        if demand[node] <= node.size:
            return False
        big_reads = (root for root, how in own.reads if not isinstance(how, tuple))
        traffic = sum(root.dtype.itemsize for root in big_reads)
        return own.cost > _MOST_RECOMPUTED or traffic > max(node.dtype.itemsize, 4)

    def _combine(self, node: DagNode, inlined: dict[DagNode, Inlined]) -> Inlined:
        operands = dict.fromkeys(node.inputs[1:] if node.op in UPDATES else node.inputs)
        parts = [inlined[operand] for operand in operands]
        reads = frozenset(
            (root, _compose(relation, how, node))
            for operand, part in zip(operands, parts, strict=True)
            if part.reads
            for relation in [_relation(node, operand)]
            for root, how in part.reads
        )
        is_uniform = node.op not in ("iota", "gather", "checked_index", "overlay") and all(
            p.is_uniform for p in parts
        )
        cost = 0 if is_uniform else _COSTS.get(node.op, 1) + sum(part.cost for part in parts)
        nodes = (node.op != "scalar") + sum(part.nodes for part in parts)
        return Inlined(reads, cost, nodes, is_uniform)


def _bound_bytes(node: DagNode) -> int:
    if node.layout and node.layout.is_view:
        low, high = node.layout.span
        return high - low + 512  # A binding is aligned at each end.
    return max(node.size * node.dtype.itemsize, 1)


def _read_of(root: DagNode) -> Inlined:
    return Inlined(frozenset([(root, None)]), 0, 0)


def _relation(user: DagNode, operand: DagNode) -> Relation:
    if user.op in ("reshape", "reduce", "scan"):
        return None
    if user.op == "gather" and operand is user.inputs[0]:
        return user
    if user.op in ("permute", "slice", "unfold", "overlay", *UPDATES):
        return user
    return None if user.size == operand.size else pattern_of(user.shape, operand.shape)


def _compose(outer: Relation, inner: Relation, user: DagNode) -> Relation:
    if outer is None:
        return inner
    return outer if inner is None else user
