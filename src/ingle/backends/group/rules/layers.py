"""Rules for attention, convolution and pooling, which members may have tuned kernels for.

Other splits than these, such as of positions or pixels, are left to the ops' decompositions.
"""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import Layout
from ingle.backends.group.rules.labels import Labelling, Labels, broadcasting, divide
from ingle.backends.group.rules.strategy import Strategy, rule_for
from ingle.functions.neural import adaptive_pooling, attention, convolution_ops, pooling
from ingle.ir.op import Call, Spec


@rule_for(attention._attention, attention._attention_backward)
def _attention(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    """By batch or by head. Key heads that several query heads share split in proportion."""
    leading = call.inputs[0].shape[:-2]
    if call.attrs.get("mask_gradient"):  # It may be a partial sum where the others aren't.
        return None

    def labels(spec: Spec) -> Labels:
        return (
            [*broadcasting(spec.shape[:-2], leading), None, None][-spec.ndim :] if spec.ndim else ()
        )

    operands, results = ([*map(labels, specs)] for specs in (call.inputs, call.outputs))
    return divide(call, layouts, Labelling(operands, results))


_IMAGES, _WEIGHT, _FEATURES = ("batch", "in"), ("out", "in"), ("batch", "out")
_CONVOLUTIONS = {
    convolution_ops.convolution: (_IMAGES, _WEIGHT, _FEATURES),
    convolution_ops.convolution_input_gradient: (_FEATURES, _WEIGHT, _IMAGES),
    convolution_ops.convolution_weight_gradient: (_FEATURES, _IMAGES, _WEIGHT),
}
"""The labels of the first two axes of each operand, and of the result."""


@rule_for(*_CONVOLUTIONS)
def _convolution(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    """By batch, or by input or output channel."""

    def labels(leading: Labels) -> Labels:
        free = [each if each == "batch" or call.attrs["groups"] == 1 else None for each in leading]
        return [*free, *[None] * (call.output.ndim - 2)]

    *operands, result = map(labels, _CONVOLUTIONS[call.op])
    return divide(call, layouts, Labelling(operands, [result], preferred=["batch"]))


@rule_for(pooling._max_pool, pooling._max_pool_positions, pooling._max_pool_backward)
@rule_for(pooling._avg_pool)
@rule_for(adaptive_pooling.adaptive_avg_pool, adaptive_pooling._adaptive_max_pool)
def _pooling(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    rank = len(call.attrs["counts"] if "counts" in call.attrs else call.attrs["window"][0])
    labels = [*range(call.output.ndim - rank), *[None] * rank]
    return divide(call, layouts, Labelling([labels] * len(layouts), [labels] * len(call.outputs)))
