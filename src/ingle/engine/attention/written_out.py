"""Gives `softmax(q @ k.mT * s + mask) @ v`, and what autodiff makes of it, to the flash kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.compiler.schedule.dag import DagNode, is_transpose
from ingle.compiler.schedule.translate import Translator
from ingle.core.dtypes import bool_, float32
from ingle.core.symbolic import surely_equal
from ingle.device.implementations import implements
from ingle.engine.attention.operands import by_flash, suits
from ingle.engine.engine import Engine
from ingle.functions.neural.activations import _softmax, _softmax_backward
from ingle.functions.neural.attention import _attention, _attention_backward
from ingle.ir import ops
from ingle.ir.op import Call, Op, Spec

_MOST_STEPS = 5


class _Step(NamedTuple):
    """An elementwise op between a product and the softmax."""

    call: Call
    inputs: Sequence[DagNode]
    through: int
    """The position of the scores, or of their gradient."""

    @property
    def other(self) -> DagNode:
        """A factor, an added mask, or what a `where` fills with."""
        return self.inputs[(3 if self.call.op is ops.where else 1) - self.through]


class _Forward(NamedTuple):
    operands: Sequence[DagNode]
    """q, k and v."""
    extras: Sequence[DagNode]
    results: Sequence[DagNode]
    probabilities: DagNode
    """As they are multiplied, perhaps after a cast."""
    choice: _Step | None
    gradients: dict[DagNode, Sequence[DagNode]]
    """For each gradient of the result. Those of q and k still lack the scale."""


def _steps_from(translator: Translator, node: DagNode, source: Op) -> tuple[Any, list[_Step]]:
    """The origin of a `source` op's result, and the steps that lead from that to `node`."""
    origins = translator.origins

    def search(node: DagNode, depth: int) -> tuple[Any, list[_Step]]:
        if origin := origins.of(node, source):
            return origin, []
        made = origins.of(node, ops.cast, ops.multiply, ops.divide, ops.add, ops.where)
        if made is None or depth == 0 or node.dtype.kind != "float":
            return None, []
        ways = {ops.multiply: (0, 1), ops.add: (0, 1), ops.where: (1, 2)}.get(made.call.op, (0,))
        for through in ways:
            step = _Step(made.call, made.inputs, through)
            is_simple = made.call.op in (ops.cast, ops.add) or step.other.shape == ()
            if is_simple and surely_equal(made.inputs[through].shape, node.shape):
                origin, steps = search(made.inputs[through], depth - 1)
                if origin:
                    return origin, [*steps, step]
        return None, []

    return search(node, _MOST_STEPS)


def _only_casts_from(translator: Translator, node: DagNode, source: Op) -> Any:
    origin, steps = _steps_from(translator, node, source)
    return origin if all(each.call.op is ops.cast for each in steps) else None


def _run(
    engine: Engine, translator: Translator, op: Op, operands: Sequence[DagNode]
) -> Sequence[DagNode] | None:
    *own, terms = (Spec(each.shape, each.dtype) for each in operands)
    call = op.call(*own, causal=False, scale=1.0)
    graph = by_flash(engine, call, terms) if suits(call) else None
    return graph.evaluate(operands, translator.constant, translator.results) if graph else None


def _forward(engine: Engine, translator: Translator, left: DagNode, v: DagNode) -> DagNode | None:
    dag, softmax = translator.dag, _only_casts_from(translator, left, _softmax)
    if not softmax or softmax.call.attrs["axis"] != len(left.shape) - 1:
        return None
    product, steps = _steps_from(translator, softmax.inputs[0], ops.matmul)
    if not product or any(
        x.dtype is not v.dtype or not surely_equal(x.shape[:-2], left.shape[:-2])
        for x in (*product.inputs, v)
    ):
        return None
    scale, fill, masks, choice = dag.constant(1.0, float32), dag.constant(0.0, float32), [], None
    for step in (each for each in steps if each.call.op is not ops.cast):
        other = step.other
        if step.call.op is ops.add:
            masks.append(dag.copy(other) if other.op == "scalar" else other)
        elif step.call.op is ops.where and choice is None:
            choice, fill, shown = step, dag.cast(other, float32), step.inputs[0]
            masks.append(shown if step.through == 1 else dag.elementwise("bitwise_invert", shown))
        elif step.call.op is not ops.where and not masks:
            scale = dag.elementwise(step.call.op.name, scale, dag.cast(other, float32))
        else:
            return None
    is_second = dag.cast(dag.positions((2,), 0), bool_)
    extras = [*masks, dag.elementwise("where", is_second, fill, scale)]
    operands = [product.inputs[0], dag.transpose(product.inputs[1]), v]
    if (results := _run(engine, translator, _attention, [*operands, *extras])) is None:
        return None
    probabilities = left
    while not translator.origins.of(probabilities, _softmax):
        probabilities = probabilities.inputs[0]
    translator.origins.bypassed[probabilities] = _Forward(
        operands, extras, results, left, choice, {}
    )
    return results[0]


def _gradients(
    engine: Engine, translator: Translator, forward: _Forward, g: DagNode
) -> Sequence[DagNode] | None:
    out = forward.results[0]
    if g not in forward.gradients and g.dtype is out.dtype and surely_equal(g.shape, out.shape):
        operands = [g, *forward.operands, *forward.results, *forward.extras]
        forward.gradients[g] = _run(engine, translator, _attention_backward, operands) or ()
    return forward.gradients.get(g)


def _of_values(engine: Engine, translator: Translator, left: DagNode, g: DagNode) -> DagNode | None:
    for forward in translator.origins.bypassed.values() if is_transpose(left) else ():
        if forward.probabilities is left.inputs[0]:
            found = _gradients(engine, translator, forward, g)
            return found[2] if found else None
    return None


def _of_factor(
    engine: Engine, translator: Translator, g_scores: DagNode, other: DagNode, position: int
) -> DagNode | None:
    """The gradient of q, at `position` 0, or of k. `other` must be the one that it isn't."""
    dag, (softmax, steps) = translator.dag, _steps_from(translator, g_scores, _softmax_backward)
    forward: Any = softmax and translator.origins.bypassed.get(softmax.inputs[1])
    product = forward and _only_casts_from(translator, softmax.inputs[0], ops.matmul)
    if not product or any(each.call.op is ops.add for each in steps):
        return None
    wanted = forward.operands[1 - position], forward.operands[2]
    given = dag.transpose(other) if position else other, dag.transpose(product.inputs[1])
    choices = [(each.inputs[0], each.through) for each in steps if each.call.op is ops.where]
    own = [(each.inputs[0], each.through) for each in [forward.choice] if each]
    if not all(map(dag.are_equal, given, wanted)) or choices != own:
        return None
    if not (found := _gradients(engine, translator, forward, product.inputs[0])):
        return None
    result = dag.cast(found[position], float32)
    for step in (each for each in steps if each.call.op in (ops.multiply, ops.divide)):
        result = dag.elementwise(step.call.op.name, result, dag.cast(step.other, float32))
    result = dag.cast(result, other.dtype)
    return dag.transpose(result) if position else result


@implements("idiom", "cube", ops.matmul)
def _attention_idiom(engine: Engine, call: Call) -> Any:
    def rewrite(translator: Translator, left: DagNode, right: DagNode) -> DagNode | None:
        found = _forward(engine, translator, left, right)
        if found or not translator.origins.bypassed:
            return found
        return (
            _of_values(engine, translator, left, right)
            or _of_factor(engine, translator, left, right, 0)
            or _of_factor(engine, translator, right, left, 1)
        )

    return rewrite
