"""Rules for attention, convolution and pooling, which members may have tuned kernels for.

Other splits than these, such as of positions or pixels, are left to the ops' decompositions.
"""

from __future__ import annotations

from collections.abc import Sequence

from ingle.backends.group.layouts import Layout
from ingle.backends.group.rules.labels import Labelling, Labels, broadcasting, divide
from ingle.backends.group.rules.plan import Plan, Rule
from ingle.ir.op import Call, Spec


def _attention(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    """By batch or by head. Key heads that several query heads share split in proportion."""
    leading = call.inputs[0].shape[:-2]

    def labels(spec: Spec) -> Labels:
        return (
            [*broadcasting(spec.shape[:-2], leading), None, None][-spec.ndim :] if spec.ndim else ()
        )

    operands, results = ([*map(labels, specs)] for specs in (call.inputs, call.outputs))
    return divide(call, layouts, Labelling(operands, results))


_IMAGES, _WEIGHT, _FEATURES = ("batch", "in"), ("out", "in"), ("batch", "out")


def _convolution(first: Labels, second: Labels, result: Labels) -> Rule:
    """By batch, or by input or output channel."""

    def rule(call: Call, layouts: Sequence[Layout]) -> Plan | None:
        def labels(leading: Labels) -> Labels:
            free = [
                each if each == "batch" or call.attrs["groups"] == 1 else None for each in leading
            ]
            return [*free, *[None] * (call.output.ndim - 2)]

        operands = [labels(first), labels(second)]
        return divide(call, layouts, Labelling(operands, [labels(result)], preferred=["batch"]))

    return rule


def _pooling(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    rank = len(call.attrs["counts"] if "counts" in call.attrs else call.attrs["window"][0])
    labels = [*range(call.output.ndim - rank), *[None] * rank]
    return divide(call, layouts, Labelling([labels] * len(layouts), [labels] * len(call.outputs)))


_POOLS = (
    "max_pool max_pool_positions max_pool_backward avg_pool adaptive_avg_pool adaptive_max_pool"
)

RULES: dict[str, Rule] = {
    "attention": _attention,
    "attention_backward": _attention,
    "convolution": _convolution(_IMAGES, _WEIGHT, _FEATURES),
    "convolution_input_gradient": _convolution(_FEATURES, _WEIGHT, _IMAGES),
    "convolution_weight_gradient": _convolution(_FEATURES, _IMAGES, _WEIGHT),
    **dict.fromkeys(_POOLS.split(), _pooling),
}
