"""Rules for gather and scatter, and so for indexing by arrays and for embeddings."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ingle.backends.group.layouts import PARTIAL, REPLICATED, Layout, Split
from ingle.backends.group.rules.labels import Labelling, broadcasting, divide
from ingle.backends.group.rules.strategy import Strategy, rule_for, split_along
from ingle.core.shapes import with_size
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import along, placed
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import reshaped
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_NEGATIVE_ZEROS = {"float": -0.0, "complex": complex(-0.0, -0.0)}
"""The identity of addition. +0.0 would turn -0.0 into +0.0."""


def _source_labels(call: Call, shape: Sequence[int]) -> list[Hashable]:
    axis, labels = call.attrs["axis"], broadcasting(call.inputs[0].shape, shape)
    return [None if position == axis else label for position, label in enumerate(labels)]


@rule_for(ops.gather)
def _gather(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    shape, axis = call.output.shape, call.attrs["axis"]
    indices = broadcasting(call.inputs[1].shape, shape)
    operands = [_source_labels(call, shape), indices]
    strategy = divide(call, layouts, Labelling(operands, [range(len(shape))], preferred=indices))
    if strategy or not (held := split_along(layouts[0], axis)):
        return strategy
    return Strategy(
        [held, REPLICATED],
        [PARTIAL],
        lambda local: trace(_gather_own, *local.inputs, split=held, rank=local.rank),
    )


@rule_for(ops.scatter)
def _scatter(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    shape, axis, mode = call.inputs[2].shape, call.attrs["axis"], call.attrs["mode"]
    # Only a sum lets members write their own shares of the indices, and combine them later.
    skipped = None if mode == "add" else axis
    indices, values = (
        [None if label == skipped else label for label in broadcasting(spec.shape, shape)]
        for spec in call.inputs[1:]
    )
    target = _source_labels(call, shape)
    if not (held := split_along(layouts[0], axis)):
        return divide(call, layouts, Labelling([target, indices, values], [target], accumulator=0))
    return Strategy(
        [held, REPLICATED, REPLICATED],
        [held],
        lambda local: trace(_scatter_own, *local.inputs, split=held, rank=local.rank, mode=mode),
    )


def _own_indices(indices: Tensor, split: Split, rank: int) -> tuple[Tensor, Tensor]:
    """Which indices fall in a member's part, and where in it."""
    axis, span = split.axis, split.span(rank)
    every = positions(split.block * split.blocks, indices.device, indices.ndim - axis - 1)
    every = reshaped(every, with_size((1,) * indices.ndim, axis, every.size))
    checked = apply(ops.gather, every, indices, axis=axis)  # Wrapped, or refused if out of range.
    within = checked % split.block - span.start
    return (within >= 0) & (within < len(span)), checked // split.block * len(span) + within


def _gather_own(part: Tensor, indices: Tensor, *, split: Split, rank: int) -> Tensor:
    """The elements that this member holds, and zero in place of the others."""
    is_own, local = _own_indices(indices, split, rank)
    found = apply(ops.gather, part, apply(ops.where, is_own, local, 0), axis=split.axis)
    return apply(ops.where, is_own, found, _NEGATIVE_ZEROS.get(part.dtype.kind, False))


def _scatter_own(
    part: Tensor, indices: Tensor, values: Tensor, *, split: Split, rank: int, mode: str
) -> Tensor:
    """Writes that are meant for other members go to a spare position, which is then dropped."""
    axis, size = split.axis, part.shape[split.axis]
    is_own, local = _own_indices(indices, split, rank)
    longer = placed(part, with_size(part.shape, axis, size + 1), (0,) * part.ndim, (1,) * part.ndim)
    targets = apply(ops.where, is_own, local, size)
    written = apply(ops.scatter, longer, targets, values, axis=axis, mode=mode)
    return written[along(axis, slice(size))]
