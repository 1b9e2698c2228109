"""The tape between some inputs and outputs is a linear map. This applies it, or its transpose.

An op's tangent comes from its gradient rule, so a rule that was written for accuracy, or by a user,
governs forward mode too. For an elementwise op the two rules are the same. For any other, unless it
is linear or has a forward rule, the gradient rule is run on a placeholder and differentiated.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ingle.autodiff.backward import (
    FOR_RULES,
    CustomStep,
    add_kept_values,
    backpropagate,
    step_back,
    zeros_of,
)
from ingle.core.modes import ACTIVE
from ingle.device.device import Checkpointing
from ingle.tensor.batching import BILINEAR, FORWARD, LINEAR
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import broadcasted, converted
from ingle.tensor.placement import in_context, to_device
from ingle.tensor.routes import Route
from ingle.tensor.rules import PartialGradient
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType


def between(inputs: Collection[TapeNode], outputs: Iterable[TapeNode | None]) -> list[TapeNode]:
    """The nodes on the paths from `inputs` to `outputs`, both included, from the oldest on."""
    oldest = min((node.serial for node in inputs), default=0)
    seen = set(filter(None, outputs)) if inputs else set()
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node.serial > oldest and node not in inputs:
            fresh = set(filter(None, node.parents)) - seen
            seen |= fresh
            pending += fresh
    found: dict[TapeNode, None] = {}
    for node in sorted(seen, key=lambda node: node.serial):
        if node in inputs or any(parent in found for parent in node.parents):
            found[node] = None
    return list(found)


def pull_back(
    inputs: Sequence[TapeNode],
    outputs: Sequence[TapeNode | None],
    cotangents: Sequence[Tensor],
    differentiable: bool,
) -> list[Tensor | None]:
    """Each input's gradient, or `None` if nothing reaches it. The tape stays as it is."""
    if not cotangents:
        return [None] * len(inputs)
    targets = set(inputs)
    root = TapeNode(lambda g: cotangents, outputs)
    found = backpropagate(
        root,
        cotangents[0],
        retain=True,
        differentiable=differentiable,
        targets=targets,
        within=set(between(targets, outputs)),
    )
    return [found.get(node) for node in inputs]


def push_forward(
    seeds: Mapping[TapeNode, Tensor], outputs: Sequence[TapeNode | None], differentiable: bool
) -> list[Tensor | None]:
    """Each output's tangent, or `None` if it depends on none of the nodes in `seeds`."""
    nodes, tangents = between(seeds, outputs), dict[Any, Any](seeds)
    uses = collections.Counter([*outputs, *(parent for node in nodes for parent in node.parents)])
    with FOR_RULES if ACTIVE else contextlib.nullcontext():
        for node in nodes:
            if node in seeds:
                continue
            given = [tangents.get(parent) for parent in node.parents]
            if any(each is not None for each in given):
                tangents[node] = _step_forward(node, given, differentiable)
            for parent in node.parents:
                uses[parent] -= 1
                if not uses[parent]:
                    tangents.pop(parent, None)
    return [tangents.get(node) for node in outputs]


def _step_forward(node: TapeNode, given: list[Any], differentiable: bool) -> Any:
    """The node's tangent; by position, if it has several results."""
    step = node.step
    if type(step) is int:
        return given[0].get(step)
    if isinstance(step, CustomStep):
        found = step.tangents(node, given, differentiable)
        if found is not None:
            return found
        return _transposed(node, step.result_types(), given, differentiable)
    if type(step) is not Route:  # A copy, or a move to another device.
        target = getattr(step, "target", None)
        return given[0] if target is None else to_device(given[0], target)
    results = _by_rule(node, step, given, differentiable)
    if results is None:
        types = [each if each.tracked else None for each in step.types]
        found = _transposed(node, types, given, differentiable)
    else:
        pairs = enumerate(zip(results, step.types, strict=True))
        found = {i: converted(broadcasted(x, own.shape), own.dtype) for i, (x, own) in pairs}
    return found if len(step.types) > 1 else found.get(0)


def _by_rule(
    node: TapeNode, route: Route, given: Sequence[Tensor | None], differentiable: bool
) -> Sequence[Tensor] | None:
    op, attrs = route.op, route.attrs
    known: dict[str, Any] = {**attrs, "call": route.call, "operands": []}
    if route.tape.kept or route.tape.keeps_result:
        add_kept_values(known, node, differentiable)
    kept = {at: x for (at, _), x in zip(route.tape.kept, known["operands"], strict=True)}
    if _is_diagonal(route):
        terms = []
        for function, parameters, operand in route.tape.rules:
            if (tangent := given[operand]) is not None:  # type: ignore[index]
                known["g"] = broadcasted(converted(tangent, route.type.dtype), route.type.shape)
                terms.append(function(*map(known.__getitem__, parameters)))
        return _total(terms)
    if op in FORWARD:
        return [FORWARD[op](given, kept)]
    if op in BILINEAR:
        x, y = given
        terms = [] if x is None else [apply(op, x, kept[1], **attrs)]
        return _total(terms + ([] if y is None else [apply(op, kept[0], y, **attrs)]))
    if op in LINEAR:
        operands = [
            x if x is not None else kept[at] if at in kept else zeros_of(type_)
            for at, (x, type_) in enumerate(zip(given, route.operand_types, strict=True))
        ]
        return apply_many(op, *operands, **attrs)
    return None


def _is_diagonal(route: Route) -> bool:
    """Whether each element has a derivative of its own: a real number that its rule multiplies."""
    dtypes = [each.dtype for each in (*route.operand_types, *route.types)]
    return (
        route.op.elementwise
        and len(route.types) == 1
        and all(rule.operand is not None for rule in route.tape.rules)
        and all(dtype.kind != "complex" for dtype in dtypes)
    )


def _total(terms: Sequence[Tensor | None]) -> Sequence[Tensor] | None:
    present = [each for each in terms if each is not None]
    return [sum(present[1:], present[0])] if present else None


def _transposed(
    node: TapeNode,
    types: Sequence[TensorType | None],
    given: Sequence[Tensor | None],
    differentiable: bool,
) -> dict[int, Tensor]:
    """The gradient rule is linear in the result's gradient, so its own gradient is the tangent."""
    contexts = (each.device._context for each in types if each)
    context = next(filter(None, contexts), Checkpointing.DISABLED)
    nodes = {i: TapeNode(lambda g: ()) for i, each in enumerate(types) if each}
    g = {i: in_context(zeros_of(types[i]), context, own) for i, own in nodes.items()}  # type: ignore[arg-type]
    parents = [None if x is None else own for own, x in zip(node.parents, given, strict=True)]
    if type(node.step) is Route:
        grads = step_back(node, parents, g if len(types) > 1 else g[0], differentiable)
    else:
        grads = step_back(node, parents, g, True)  # Or else it would drop the history.
    pairs = [
        (grad.dense() if type(grad) is PartialGradient else grad, x)
        for grad, x in zip(grads, given, strict=True)
        if grad is not None and x is not None
    ]
    outputs, cotangents = [grad._node for grad, _ in pairs], [x for _, x in pairs]
    found = pull_back([*nodes.values()], outputs, cotangents, differentiable)
    return {i: x for i, x in zip(nodes, found, strict=True) if x is not None}
