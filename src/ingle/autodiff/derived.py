"""Gradient rules that are derived from a composite's decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.autodiff.backward import FOR_RULES, zeros_of
from ingle.autodiff.linear_maps import pull_back
from ingle.device.device import Checkpointing
from ingle.ir.op import Call, Op
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply_many
from ingle.tensor.placement import in_context
from ingle.tensor.rules import DECOMPOSITIONS, joint_gradient
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor


def derived_gradient(op: Op) -> Op:
    """Make a composite's backward pass one more composite, so that neither runs op by op.

    The tape keeps the operands, and the backward pass computes again what it needs of the rest.
    So it suits an op with one result and cheap intermediate values.
    """

    def backward(
        g: Tensor, *operands: Tensor, wanted: tuple[bool, ...], **attrs: Any
    ) -> list[Tensor]:
        contexts = (each.device._context for each in (g, *operands))
        context = next(filter(None, contexts), Checkpointing.DISABLED)
        # Each gets a node of its own, since one operand may be another, or depend on it.
        nodes = {
            i: TapeNode(lambda g: (g,), (x._node,)) for i, x in enumerate(operands) if wanted[i]
        }
        given = [
            in_context(x, context, nodes[i]) if i in nodes else x for i, x in enumerate(operands)
        ]
        with FOR_RULES:
            result = DECOMPOSITIONS[op](*given, **attrs)
        is_differentiated = any(x.requires_grad for x in operands)
        found = pull_back([*nodes.values()], [result._node], [g], is_differentiated)
        pairs = zip(nodes, found, strict=True)
        return [zeros_of(operands[i]._type) if grad is None else grad for i, grad in pairs]

    backward.__name__ = f"{op.name}_backward"
    backward_op = composite()(backward)

    def rule(g: Tensor, operands: Sequence[Tensor], call: Call, wanted: Any) -> list[Tensor | None]:
        found = iter(apply_many(backward_op, g, *operands, wanted=wanted, **call.attrs))
        return [next(found) if is_wanted else None for is_wanted in wanted]

    joint_gradient(op, rule)
    return op
