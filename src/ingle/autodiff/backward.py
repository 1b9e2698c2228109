"""The backward pass: a walk over the tape from the newest node to the oldest."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from typing import Any

from ingle.autodiff.hooks import run_hooks
from ingle.core.cache import cached
from ingle.core.errors import AutodiffError
from ingle.core.modes import ACTIVE, Debugger, Setting, current_modes
from ingle.core.shapes import Shape
from ingle.ir import ops
from ingle.ir.op import Spec
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.placement import snapshot
from ingle.tensor.recording import RECORDERS, where_made
from ingle.tensor.routes import Route
from ingle.tensor.rules import PartialGradient
from ingle.tensor.tape import TapeNode, recall
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import TensorType
from ingle.tensor.updates import update

_FEW_PARTS = 4
"""So many gradients of parts of one tensor are added as whole tensors, which fuses."""
FOR_RULES = Setting(tracks=True, autocast=None, debugger=None)
"""The rules' operands have the forward pass's dtypes, and only their results may not be NaN."""


class CustomStep(ABC):
    """A node's step that a user's function decides. Each result has a node for its position."""

    @abstractmethod
    def parent_grads(self, node: TapeNode, g: dict[int, Tensor], differentiable: bool) -> list[Any]:
        """Each parent's gradient or `None`, from the gradients that reached the results."""

    def wanted_grads(
        self, node: TapeNode, g: dict[int, Tensor], differentiable: bool, wanted: Sequence[bool]
    ) -> list[Any]:
        """`parent_grads`, for a step that can save the work for the parents that aren't wanted."""
        return self.parent_grads(node, g, differentiable)

    @abstractmethod
    def result_types(self) -> Sequence[TensorType | None]:
        """`None` for a result that has no gradient."""

    def tangents(
        self, node: TapeNode, given: Sequence[Tensor | None], differentiable: bool
    ) -> dict[int, Tensor] | None:
        """The results' tangents from the parents', or `None` to have `parent_grads` transposed."""
        return None


def backpropagate(
    root: TapeNode,
    seed: Tensor,
    *,
    retain: bool = False,
    differentiable: bool = False,
    targets: Container[TapeNode] = (),
    within: Container[TapeNode] | None = None,
) -> dict[TapeNode, Tensor]:
    """The gradient at each leaf or target that `root` depends on.

    Values kept on the tape are let go once used, unless `retain`. With `differentiable`, the
    gradients are tracked in their turn. `within` limits the walk to some nodes.
    """
    if not ACTIVE:
        return _walk(root, seed, retain, differentiable, targets, within, None)
    debugger = current_modes().debugger
    with FOR_RULES:
        return _walk(root, seed, retain, differentiable, targets, within, debugger)


def _walk(
    root: TapeNode,
    seed: Tensor,
    retain: bool,
    differentiable: bool,
    targets: Container[TapeNode],
    within: Container[TapeNode] | None,
    debugger: Debugger | None,
) -> dict[TapeNode, Tensor]:
    found: dict[TapeNode, Tensor] = {}
    pending: dict[TapeNode, Any] = {root: seed}
    parts: dict[TapeNode, int] = {}
    # Every user of a node is newer than it, so its gradient is complete when it is popped.
    queue = [(-root.serial, -root.serial, root)]
    last_users: dict[TapeNode, int] = {}
    while queue:
        _, _, node = heapq.heappop(queue)
        g = pending.pop(node)
        if node.hooks:
            g = run_hooks(node, g, differentiable)
        if debugger:
            debugger.check_gradients(node, [g], are_sums=True)
        if node.step is None or node in targets:
            found[node] = g
            continue
        parents = node.parents
        if within is not None:
            parents = [parent if parent in within else None for parent in parents]
        grads = step_back(node, parents, g, differentiable)
        if debugger:
            debugger.check_gradients(node, grads, are_sums=False)
        for parent, grad in zip(parents, grads):  # noqa: B905
            if parent is None or grad is None:
                continue
            is_sharded = parent.step is None and parent.saved
            if type(grad) is PartialGradient:
                parts[parent] = parts.get(parent, 0) + 1
                if parts[parent] > _FEW_PARTS and not (differentiable or is_sharded):
                    pending[parent] = _add_part(snapshot(pending.pop(parent)), grad)
                    continue
                grad = grad.dense()
            if is_sharded:  # Shard now, to save memory.
                grad = parent.saved[0](grad)  # type: ignore[index]
            if parent not in pending:
                turn = parent.serial
                if parent.hooks and parent.step is None:  # A leaf's hooks needn't wait for the end.
                    last_users = last_users or _last_users(root)
                    turn = last_users.get(parent, turn)
                heapq.heappush(queue, (-turn, -parent.serial, parent))
                pending[parent] = grad
            else:
                pending[parent] = _add(pending[parent], grad)
        if node.saved and not retain:
            node.saved = None
    return found


def _last_users(root: TapeNode) -> dict[TapeNode, int]:
    """For each node behind `root`, the serial of its oldest user, which the walk reaches last."""
    found: dict[TapeNode, int] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        for parent in filter(None, node.parents):
            if parent not in found:
                pending.append(parent)
            found[parent] = min(found.get(parent, node.serial), node.serial)
    return found


def _add(total: Any, grad: Any) -> Any:
    if not isinstance(total, dict):
        return total + grad
    for position, g in grad.items():  # In place: an op may have thousands of results.
        total[position] = total[position] + g if position in total else g
    return total


def _add_part(total: Tensor, part: PartialGradient) -> Tensor:
    """In place, so that a loop over a tensor's rows costs each row, and not the whole each time."""
    if (short := total._type.short) and part.as_slice and short.add_at(total, *part.as_slice):
        return total
    op, operands, attrs = part.add_to(total)
    if total.device._backend.defers_errors:  # It reuses the memory, and this is no update to undo.
        return apply(op, total, *operands, **attrs)
    update(total, op, *operands, **attrs)
    return total


def step_back(
    node: TapeNode, parents: Sequence[TapeNode | None], g: Any, differentiable: bool
) -> Sequence[Any]:
    """The gradient that flows to each parent, or `None`."""
    step = node.step
    if type(step) is Route:
        return _apply_rules(node, parents, g, differentiable)
    if type(step) is int:
        return [{step: g}]
    if isinstance(step, CustomStep):
        return step.wanted_grads(node, g, differentiable, [each is not None for each in parents])
    return step(g)  # type: ignore[no-any-return]


def _apply_rules(
    node: TapeNode, parents: Sequence[TapeNode | None], g: Any, differentiable: bool
) -> list[Any]:
    route: Route = node.step
    tape, known = route.tape, {**route.attrs, "g": g, "g_first": g}
    if "call" in tape.asked:
        known["call"] = route.call
    if tape.kept or tape.keeps_result:
        add_kept_values(known, node, differentiable)
    if len(route.types) > 1:
        _add_result_gradients(known, route, g)
    if "wanted" in tape.asked:
        known["wanted"] = tuple([parent is not None for parent in parents])
    grads: list[Any] = [None] * len(parents)
    for function, parameters, operand in tape.rules:
        if operand is None:
            found = function(*map(known.__getitem__, parameters))
            grads = [
                None if grad is None or parent is None else unbroadcast(grad, type_.spec)
                for grad, parent, type_ in zip(found, parents, route.operand_types, strict=True)
            ]
        elif parents[operand] is not None:
            grad = function(*map(known.__getitem__, parameters))
            spec = route.operand_types[operand].spec
            is_final = grad is None or type(grad) is PartialGradient
            grads[operand] = grad if is_final else unbroadcast(grad, spec)
    return grads


def _add_result_gradients(known: dict[str, Any], route: Route, g: dict[int, Tensor]) -> None:
    """For an op with several results. One that no gradient reached gets zeros."""
    types = route.types if "g" in route.tape.asked else route.types[:1]
    known["g"] = tuple([g[i] if i in g else zeros_of(type_) for i, type_ in enumerate(types)])
    known["g_first"] = known["g"][0]


def zeros_of(type_: TensorType) -> Tensor:
    return filled(type_.shape, 0, type_.dtype, type_.plain.device)


def saved_values(node: TapeNode, op: object) -> Sequence[Any]:
    if node.saved is None:
        raise AutodiffError(
            f"backward has already passed through this {op} and freed its values; "
            "call the first backward with retain_graph=True"
        )
    return node.saved


def add_kept_values(known: dict[str, Any], node: TapeNode, differentiable: bool) -> None:
    if not RECORDERS:
        return _add_kept_values(known, node, differentiable)
    with where_made(node):  # A value that is computed again belongs with its history.
        return _add_kept_values(known, node, differentiable)


def _add_kept_values(known: dict[str, Any], node: TapeNode, differentiable: bool) -> None:
    route: Route = node.step
    kept = saved_values(node, route.op)
    restore = _with_history if differentiable else _without_history
    known["operands"] = operands = []
    for (position, name), saved in zip(route.tape.kept, kept):  # noqa: B905  The result follows.
        known[name] = x = restore(route.operand_types[position], saved, node.parents[position])
        operands.append(x)
    if route.tape.keeps_result and len(route.types) == 1:
        known["out"] = restore(route.type, kept[-1], node)
    elif route.tape.keeps_result:
        results = enumerate(zip(route.types, kept[-1], strict=True))
        known["out"] = tuple(
            [restore(type_, each, TapeNode(i, (node,))) for i, (type_, each) in results]
        )


def _without_history(type_: TensorType, saved: Any, origin: TapeNode | None) -> Tensor:
    return make(type_.plain, recall(saved))


def _with_history(type_: TensorType, saved: Any, origin: TapeNode | None) -> Tensor:
    if not type_.tracked:
        return _without_history(type_, saved, origin)
    return make(type_, recall(saved), origin)


def unbroadcast(g: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcasting and the promotion that an operand went through."""
    if g._type.spec == spec:
        return g
    if axes := _broadcast_axes(spec.shape, g.shape):
        g = apply(ops.sum_, g, axes=axes, keepdims=g.ndim == spec.ndim)
    if g.shape != spec.shape:
        g = apply(ops.reshape, g, shape=spec.shape)
    if g.dtype.kind == "complex" and spec.dtype.kind != "complex":
        g = apply(ops.real, g)
    return g if g.dtype is spec.dtype else apply(ops.cast, g, dtype=spec.dtype)


@cached
def _broadcast_axes(shape: Shape, grown: Shape) -> tuple[int, ...]:
    padded = (1,) * (len(grown) - len(shape)) + shape
    return tuple(axis for axis, size in enumerate(grown) if padded[axis] != size)
