"""The backward pass: a walk over the tape from the newest node to the oldest."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ingle.core.errors import AutodiffError
from ingle.ir import ops
from ingle.ir.op import Spec
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.routes import Route
from ingle.tensor.tape import Node, recall
from ingle.tensor.types import TensorType
from ingle.tensor.value import make

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor


class Gradients:
    """What `backward` found. Ask it through a leaf: `x.grad(grads)`."""

    __slots__ = ("_by_leaf",)

    def __init__(self, by_leaf: dict[Node, Tensor]) -> None:
        self._by_leaf = by_leaf

    def __len__(self) -> int:
        return len(self._by_leaf)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} leaves)"


class CustomStep(ABC):
    """A node's step that a user's function decides. Each result has a node for its position."""

    @abstractmethod
    def shares(self, node: Node, g: dict[int, Tensor], differentiable: bool) -> list[Any]:
        """Each parent's gradient or `None`, from the gradients that reached the results."""


def backpropagate(
    root: Node,
    seed: Tensor,
    *,
    retain: bool = False,
    differentiable: bool = False,
    targets: Container[Node] = (),
    within: Container[Node] | None = None,
) -> dict[Node, Tensor]:
    """The gradient at each leaf or target that `root` depends on.

    Values kept on the tape are let go once used, unless `retain`. With `differentiable`, the
    gradients are tracked in their turn. `within` limits the walk to some nodes.
    """
    found: dict[Node, Tensor] = {}
    pending: dict[Node, Any] = {root: seed}
    # Every user of a node is newer than it, so a node's gradient is whole when its turn comes.
    queue = [(-root.serial, root)]
    while queue:
        _, node = heapq.heappop(queue)
        g = pending.pop(node)
        if node.step is None or node in targets:
            found[node] = g
            continue
        for parent, share in _shares(node, g, differentiable, within):
            if parent.step is None and parent.saved:  # Split now, as its leaf is, to save memory.
                share = parent.saved[0](share)
            if parent not in pending:
                heapq.heappush(queue, (-parent.serial, parent))
                pending[parent] = share
            else:
                pending[parent] = _add(pending[parent], share)
        if node.saved and not retain:
            node.saved = None
    return found


def _add(total: Any, share: Any) -> Any:
    if not isinstance(total, dict):
        return total + share
    for position, g in share.items():  # In place: an op may have thousands of results.
        total[position] = total[position] + g if position in total else g
    return total


def _shares(
    node: Node, g: Any, differentiable: bool, within: Container[Node] | None
) -> Iterator[tuple[Node, Any]]:
    """Each parent that a gradient flows to, with that gradient."""
    parents = node.parents
    if within is not None:
        parents = [parent if parent in within else None for parent in parents]
    if isinstance(node.step, Route):
        shares = _apply_rules(node, parents, g, differentiable)
    elif isinstance(node.step, CustomStep):
        shares = node.step.shares(node, g, differentiable)
    else:
        shares = [{node.step: g}] if isinstance(node.step, int) else node.step(g)
    for parent, share in zip(parents, shares, strict=True):
        if parent is not None and share is not None:
            yield parent, share


def _apply_rules(
    node: Node, parents: Sequence[Node | None], g: Any, differentiable: bool
) -> list[Any]:
    route: Route = node.step
    known = _kept_values(node, differentiable)
    known["g"] = known["g_first"] = g
    if len(route.types) > 1:
        _add_result_gradients(known, route, g)
    known["wanted"] = tuple([parent is not None for parent in parents])
    shares: list[Any] = [None] * len(parents)
    for function, parameters, operand in route.rules:
        if operand is None:
            shares = list(function(*[known[name] for name in parameters]))
        elif parents[operand] is not None:
            shares[operand] = function(*[known[name] for name in parameters])
    return [
        None if share is None or parent is None else fit(share, type_.spec)
        for share, parent, type_ in zip(shares, parents, route.operand_types, strict=True)
    ]


def _add_result_gradients(known: dict[str, Any], route: Route, g: dict[int, Tensor]) -> None:
    """Zeros stand for a gradient that never came, if a rule asks for it."""
    asks_for_all = any("g" in rule.parameters for rule in route.rules)
    types = route.types if asks_for_all else route.types[:1]
    known["g"] = tuple(g[i] if i in g else zeros_of(type_) for i, type_ in enumerate(types))
    known["g_first"] = known["g"][0]


def zeros_of(type_: TensorType) -> Tensor:
    return filled(type_.shape, 0, type_.dtype, type_.plain.device)


def saved_values(node: Node, op: object) -> Sequence[Any]:
    if node.saved is None:
        raise AutodiffError(
            f"backward has already passed through this {op} and freed its values; "
            "call the first backward with retain_graph=True"
        )
    return node.saved


def _kept_values(node: Node, differentiable: bool) -> dict[str, Any]:
    route: Route = node.step
    kept = saved_values(node, route.call.op)

    def tensor(type_: TensorType, saved: Any, origin: Node | None) -> Tensor:
        if differentiable and type_.tracked:
            return make(type_, recall(saved), origin)
        return make(type_.plain, recall(saved))

    known = {"call": route.call, **route.attrs}
    operands = {
        position: tensor(route.operand_types[position], saved, node.parents[position])
        for position, saved in zip(route.kept, kept, strict=False)
    }
    names = route.call.op.operand_names
    known |= {names[position]: x for position, x in operands.items() if position < len(names)}
    known["operands"] = tuple(operands.values())
    if route.keeps_result and len(route.types) == 1:
        known["out"] = tensor(route.type, kept[-1], node)
    elif route.keeps_result:
        results = enumerate(zip(route.types, kept[-1], strict=True))
        known["out"] = tuple(tensor(type_, each, Node(i, (node,))) for i, (type_, each) in results)
    return known


def fit(g: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcasting and the promotion that an operand went through."""
    shape = g.shape
    if shape != spec.shape:
        padded = (1,) * (len(shape) - spec.ndim) + spec.shape
        axes = tuple(axis for axis, size in enumerate(shape) if padded[axis] != size)
        if axes:
            g = apply(ops.sum_, g, axes=axes, keepdims=True)
        g = apply(ops.reshape, g, shape=spec.shape)
    if g.dtype.kind == "complex" and spec.dtype.kind != "complex":
        g = apply(ops.real, g)
    return g if g.dtype is spec.dtype else apply(ops.cast, g, dtype=spec.dtype)
