"""Rules for elementwise ops, reductions, ops along an axis, and matrices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ingle.backends.group.layouts import REPLICATED, Layout, Split
from ingle.backends.group.rules.labels import Labelling, broadcasting, divide
from ingle.backends.group.rules.plan import Plan, Rule, same_op, whole
from ingle.core.shapes import broadcast
from ingle.ir.op import Call, Spec


def _shape(call: Call) -> tuple[int, ...]:
    return broadcast(call.op.name, [spec.shape for spec in call.inputs])


def elementwise(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    shape = _shape(call)
    operands, results = (
        [broadcasting(spec.shape, shape) for spec in specs] for specs in (call.inputs, call.outputs)
    )
    return divide(call, layouts, Labelling(operands, results, combine=None))


def _update(call: Call, layouts: Sequence[Layout]) -> Plan:
    """An optimizer's step leaves a parameter's sharding as it is, whatever its gradient's."""
    if not isinstance(parameter := layouts[0], Split):
        return whole(call)
    operands = [parameter if spec.shape else REPLICATED for spec in call.inputs]
    return Plan(operands, [parameter] * len(call.outputs), same_op(call))


def _reduction(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    (x,), axes = call.inputs, call.attrs["axes"]
    result = _remaining(call.output, x.ndim, axes)
    return divide(call, layouts, Labelling([range(x.ndim)], [result], combine=call.op.name))


def _remaining(result: Spec, ndim: int, axes: Sequence[int]) -> list[Hashable]:
    """Labels for the axes other than `axes`, which a result may have dropped."""
    labels = [None if axis in axes else axis for axis in range(ndim)]
    return [*labels] if result.ndim == ndim else [label for label in labels if label is not None]


def _axes(call: Call) -> Sequence[int]:
    attrs = call.attrs
    axes: Sequence[int] = attrs.get("axes", (attrs.get("axis", call.inputs[0].ndim - 1),))
    return axes


def _summary(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    """A reduction whose members' results can't just be combined, so its own axes must be whole."""
    operand, result = (
        _remaining(spec, call.inputs[0].ndim, _axes(call)) for spec in (*call.inputs, call.output)
    )
    return divide(call, layouts, Labelling([operand], [result]))


def _along_axes(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    """An op that works along its `axis` or `axes`, or the last, and alike across the others.

    A result that is smaller than the first operand is a sum, as a norm's weight gradient is.
    """
    shape, axes = call.inputs[0].shape, _axes(call)

    def labels(spec: Spec) -> list[Hashable]:
        return [None if label in axes else label for label in broadcasting(spec.shape, shape)]

    operands, results = ([*map(labels, specs)] for specs in (call.inputs, call.outputs))
    return divide(call, layouts, Labelling(operands, results, preferred=operands[0]))


def _matmul(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    batch = call.output.shape[:-2]
    x, y = (broadcasting(spec.shape[:-2], batch) for spec in call.inputs)
    leading = [*range(len(batch)), "rows"]
    # With a batch and a weight both split, it is the weight that is gathered.
    operands = [[*x, "rows", "inner"], [*y, "inner", "columns"]]
    return divide(call, layouts, Labelling(operands, [[*leading, "columns"]], preferred=leading))


def _per_matrix(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    batch = broadcast(call.op.name, [spec.shape[:-2] for spec in call.inputs])
    operands = [[*broadcasting(spec.shape[:-2], batch), None, None] for spec in call.inputs]
    return divide(call, layouts, Labelling(operands, [range(len(batch))] * len(call.outputs)))


_PER_MATRIX = "cholesky solve det slogdet qr svd svdvals eig eigvals eigh eigvalsh"
_ALONG_AXES = """
    scan argsort top_positions concat fft rfft irfft softmax softmax_backward log_softmax logsumexp
    normalization normalization_backward class_losses class_losses_backward
"""

RULES: dict[str, Rule] = {
    **dict.fromkeys(("sum", "prod", "max", "min"), _reduction),
    **dict.fromkeys(("mean", "argmax", "argmin"), _summary),
    **dict.fromkeys(_ALONG_AXES.split(), _along_axes),
    **dict.fromkeys(("sgd_update", "adam_update", "rmsprop_update"), _update),
    **dict.fromkeys(_PER_MATRIX.split(), _per_matrix),
    **dict.fromkeys(("matmul", "wide_matmul"), _matmul),
}
