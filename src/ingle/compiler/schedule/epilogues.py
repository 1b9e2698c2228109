"""Moves the elementwise ops that follow a routine into its stores, where it takes an epilogue.

The routine's call gains an attribute "epilogue", and the epilogue's operands after its own.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence

from ingle.compiler.kernel.program import Expression
from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.commits import Commits
from ingle.compiler.schedule.dag import VIEWS, DagNode, needed_by
from ingle.compiler.schedule.views import as_view
from ingle.core.symbolic import probably_less, surely_equal
from ingle.ir import ops
from ingle.ir.op import Spec

_ELEMENTWISE = frozenset(op.name for op in ops.PRIMITIVES if op.elementwise) | {"copy"}
_MOST_NODES = 40


def fuse_epilogues(outputs: Sequence[DagNode], device: Capabilities, commits: Commits) -> None:
    nodes = needed_by(outputs)
    routines = [node for node in nodes if node.op == "routine" and node.attr[0].takes_epilogue]
    if not routines:
        return
    # An update stays in a fused kernel, which can write it over the old value.
    graph = _Users(nodes, outputs, {*commits.replaced, *commits.guarded})
    for routine in routines:
        results = sorted(graph.users[routine], key=lambda result: result.attr)
        is_large = probably_less(routine.attr[0].fewest_for_epilogue, results[0].size)
        if (
            is_large
            and len(results) == len(routine.attr[1].outputs)
            and (region := graph.region(results))
        ):
            graph.absorb(results, region, device)


def _is_uniform(node: DagNode, depth: int = 3) -> bool:
    """Whether it is a few steps from scalars alone."""
    if node.op not in _ELEMENTWISE or not depth:
        return node.op == "scalar"
    return all(_is_uniform(each, depth - 1) for each in node.inputs)


def _operand_kind(node: DagNode, result: DagNode) -> str | None:
    """How an epilogue would get a value that doesn't depend on its routine, if it can."""
    if node.op == "scalar":
        return "scalar"
    if _is_uniform(node):
        return "inline"
    if not as_view(node).layout.is_contiguous:
        return None
    if surely_equal(node.size, 1):
        return "single"
    if not surely_equal(node.shape[-1:], result.shape[-1:]):
        return None
    if not surely_equal(node.size, result.size):
        return "column" if surely_equal(node.size, result.shape[-1]) else None
    sources = [each for each in node.inputs if not _is_uniform(each)]
    is_mask = node.op in _ELEMENTWISE and node.dtype.kind == "bool" and len(sources) == 1
    if is_mask and sources[0].dtype.kind != "bool" and _operand_kind(sources[0], result):
        return "inline"
    return "element"


class _Users:
    def __init__(
        self, nodes: Sequence[DagNode], outputs: Sequence[DagNode], pinned: Container[DagNode]
    ) -> None:
        self.outputs, self.pinned = set(outputs), pinned
        self.users: dict[DagNode, set[DagNode]] = defaultdict(set)
        for node in nodes:
            for operand in node.inputs:
                self.users[operand].add(node)

    def region(self, results: Sequence[DagNode]) -> list[DagNode]:
        """The longest run from `results` of which only the last value is used elsewhere.

        Users join in program order, so an operand from outside never depends on them.
        """
        region: dict[DagNode, None] = {}
        waiting, seen, best = (
            sorted((each.order, id(each), each) for each in results),
            set(results),
            0,
        )
        while waiting and len(region) < _MOST_NODES:
            node = heapq.heappop(waiting)[-1]
            if node not in results and not self._joins(node, region, results[0]):
                break
            region[node] = None
            if not waiting and node.op != "reshape" and self._ends_a_kernel(node):
                best = len(region)
            if node in self.outputs:
                break
            for user in self.users[node] - seen:
                seen.add(user)
                heapq.heappush(waiting, (user.order, id(user), user))
        return list(region)[:best] if best > len(results) else []

    def _joins(self, node: DagNode, region: Container[DagNode], result: DagNode) -> bool:
        has_shape = surely_equal((node.size, node.shape[-1:]), (result.size, result.shape[-1:]))
        if node in self.pinned or not has_shape:
            return False
        if node.op not in _ELEMENTWISE:
            return node.op == "reshape"
        return all(each in region or _operand_kind(each, result) for each in node.inputs)

    def _ends_a_kernel(self, node: DagNode) -> bool:
        """Whether it is likely to be stored. If it isn't, an epilogue saves no pass."""
        users = self.users[node]
        return node in self.outputs or any(
            user.op in ("routine", "overlay", "reduce")
            or (user.op in VIEWS and self._ends_a_kernel(user))
            for user in users
        )

    def absorb(
        self, results: Sequence[DagNode], region: Sequence[DagNode], device: Capabilities
    ) -> None:
        result, last = results[0], region[-1]
        (routine,), members = result.inputs, set(region)
        expressions = [Expression("result", each.dtype) for each in results]
        numbers = {each: position for position, each in enumerate(results)}
        operands: list[DagNode] = []

        def number(node: DagNode) -> int:
            if node not in numbers:
                kind = "inline" if node in members else _operand_kind(node, result)
                assert kind
                if node.op == "reshape" and kind == "inline":
                    return number(node.inputs[0])
                if kind == "inline":
                    args = tuple(map(number, node.inputs))
                    expressions.append(Expression(node.op, node.dtype, args))
                else:
                    operands.append(node)
                    expressions.append(Expression(kind, node.dtype))
                numbers[node] = len(expressions) - 1
            return numbers[node]

        number(last)
        if sum(x.op != "scalar" for x in (*routine.inputs, *operands)) >= device.target.max_buffers:
            return
        call = routine.attr[1]
        call = call._replace(
            inputs=(*call.inputs, *(Spec(x.shape, x.dtype, x.op == "scalar") for x in operands)),
            attr_items=(*call.attr_items, ("epilogue", tuple(expressions))),
            outputs=(call.output._replace(dtype=last.dtype),),
        )
        routine.attr, routine.order = (device.implementation(call), call), last.order - 0.125
        routine.inputs = (*routine.inputs, *operands)
        for operand in operands:
            self.users[operand] = self.users[operand] - members | {routine}
        last.op, last.inputs, last.attr = "result", (routine,), 0
