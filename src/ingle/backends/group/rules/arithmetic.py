"""Rules for elementwise ops, reductions, ops along an axis, and matrices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ingle.backends.group.layouts import REPLICATED, Layout, Split
from ingle.backends.group.rules.labels import Labelling, broadcasting, divide
from ingle.backends.group.rules.strategy import Strategy, replicated, rule_for, same_op
from ingle.core.shapes import broadcast
from ingle.functions.linalg.products import wide_matmul
from ingle.functions.neural import activations, classification_losses, normalization
from ingle.functions.reduce import sorting, statistics
from ingle.functions.shape import manipulation
from ingle.ir import library_ops as library
from ingle.ir import ops
from ingle.ir.op import Call, Spec


def elementwise(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    shape = broadcast(call.op.name, [spec.shape for spec in call.inputs])
    operands, results = (
        [broadcasting(spec.shape, shape) for spec in specs] for specs in (call.inputs, call.outputs)
    )
    return divide(call, layouts, Labelling(operands, results, combine=None))


def optimizer_update(call: Call, layouts: Sequence[Layout]) -> Strategy:
    """An optimizer's step leaves a parameter's sharding as it is, whatever its gradient's."""
    if not isinstance(parameter := layouts[0], Split):
        return replicated(call)
    operands = [parameter if spec.shape else REPLICATED for spec in call.inputs]
    return Strategy(operands, [parameter] * len(call.outputs), same_op(call))


@rule_for(ops.sum_, ops.prod, ops.max_, ops.min_)
def _reduction(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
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


@rule_for(statistics._mean, sorting._argmax, sorting._argmin)
def _reduction_of_whole_axes(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    """A reduction whose members' results can't just be combined, so its own axes must be whole."""
    operand, result = (
        _remaining(spec, call.inputs[0].ndim, _axes(call)) for spec in (*call.inputs, call.output)
    )
    return divide(call, layouts, Labelling([operand], [result]))


@rule_for(ops.scan, ops.argsort, sorting._top_positions, manipulation._concat)
@rule_for(library.fft, library.rfft, library.irfft)
@rule_for(activations._softmax, activations._softmax_backward)
@rule_for(activations._log_softmax, activations._logsumexp)
@rule_for(normalization._normalization, normalization._normalization_backward)
@rule_for(classification_losses._class_losses, classification_losses._class_losses_backward)
def _along_axes(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    """An op that works along its `axis` or `axes`, or the last, and is batched over the others.

    A result that is smaller than the first operand is a sum, as a norm's weight gradient is.
    """
    shape, axes = call.inputs[0].shape, _axes(call)

    def labels(spec: Spec) -> list[Hashable]:
        return [None if label in axes else label for label in broadcasting(spec.shape, shape)]

    operands, results = ([*map(labels, specs)] for specs in (call.inputs, call.outputs))
    return divide(call, layouts, Labelling(operands, results, preferred=operands[0]))


@rule_for(ops.matmul, wide_matmul)
def _matmul(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    batch = call.output.shape[:-2]
    x, y = (broadcasting(spec.shape[:-2], batch) for spec in call.inputs)
    leading = [*range(len(batch)), "rows"]
    # With a batch and a weight both split, it is the weight that is gathered.
    operands = [[*x, "rows", "inner"], [*y, "inner", "columns"]]
    return divide(call, layouts, Labelling(operands, [[*leading, "columns"]], preferred=leading))


@rule_for(library.cholesky, library.solve, library.det, library.slogdet, library.qr, library.svd)
@rule_for(library.svdvals, library.eig, library.eigvals, library.eigh, library.eigvalsh)
def _per_matrix(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    batch = broadcast(call.op.name, [spec.shape[:-2] for spec in call.inputs])
    operands = [[*broadcasting(spec.shape[:-2], batch), None, None] for spec in call.inputs]
    return divide(call, layouts, Labelling(operands, [range(len(batch))] * len(call.outputs)))
