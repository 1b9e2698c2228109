"""Hinge losses, which ask that the right answer lead by a margin, and their soft forms."""

from __future__ import annotations

from collections.abc import Callable

from ingle.autodiff.derived import derived_gradient
from ingle.core.errors import ArgumentError, ShapeError
from ingle.functions.arguments import as_operand
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.elementwise.arithmetic import minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.linalg.distances import pairwise_distance
from ingle.functions.neural.activations import logsigmoid, relu
from ingle.functions.neural.classification_losses import (
    Reduction,
    as_reduction,
    binary_cross_entropy_with_logits,
    float_operands,
    reduce_losses,
)
from ingle.functions.reduce.statistics import cumulative_min
from ingle.functions.shape.indexing import checked_index, positions, signed, take, take_along_axis
from ingle.ir.checks import INTEGER, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@autocasts_to_float32
def hinge_embedding_loss(
    x: Tensor, targets: Tensor, /, margin: float = 1.0, *, reduction: Reduction = "mean"
) -> Tensor:
    """The distance `x` where the target is 1, and its shortfall from `margin` where it is -1."""
    op = "hinge_embedding_loss"
    x, targets = float_operands(op, x, targets)
    apart = where(targets != 1, (as_operand(op, "margin", margin) - x).clip(0), 0)
    return reduce_losses(op, apart + where(targets != -1, x, 0), reduction)


@autocasts_to_float32
def soft_margin_loss(x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean") -> Tensor:
    """The logistic loss `log(1 + exp(-targets * x))`, for targets of 1 and -1."""
    x, targets = float_operands("soft_margin_loss", x, targets)
    return reduce_losses("soft_margin_loss", -logsigmoid(targets * x), reduction)


def _scores(op: str, x: Tensor) -> Tensor:
    (scores,) = float_operands(op, x)
    if not scores.ndim:
        raise ShapeError(f"{op}: needs classes on the last axis, got shape ()")
    return scores


@autocasts_to_float32
def multilabel_soft_margin_loss(
    x: Tensor, targets: Tensor, /, weight: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis."""
    op = "multilabel_soft_margin_loss"
    x, targets = float_operands(op, _scores(op, x), targets)
    losses = binary_cross_entropy_with_logits(x, targets, weight, reduction="none")
    return reduce_losses(op, losses.mean(-1), reduction)


@autocasts_to_float32
def multi_margin_loss(
    x: Tensor,
    targets: Tensor,
    /,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """By how much the target's score fails to lead each other class's by `margin`.

    The shortfalls' powers `p` are summed, divided by the number of classes, and multiplied by the
    target's `weight`.
    """
    op = "multi_margin_loss"
    scores = _scores(op, x)
    check_kind(op, check_tensor(op, targets).dtype, INTEGER, "targets")
    if targets.shape != x.shape[:-1]:
        raise ShapeError(f"{op}: scores {x.shape} need one target each, not {targets.shape}")
    if type(p) not in (int, float) or p not in (1, 2):
        raise ArgumentError(f"{op}: p is 1 or 2, not {p!r}")
    if weight is not None and check_tensor(op, weight).shape != x.shape[-1:]:
        raise ShapeError(f"{op}: {x.shape[-1]} classes need one weight each, not {weight.shape}")
    operands = as_operand(op, "margin", margin), *([] if weight is None else [weight])
    name = as_reduction(op, reduction)
    return apply(_multi_margin, scores, targets, *operands, is_squared=p == 2, reduction=name)


@derived_gradient
@composite()
def _multi_margin(
    x: Tensor, targets: Tensor, margin: Tensor, *weight: Tensor, is_squared: bool, reduction: str
) -> Tensor:
    classes = apply(checked_index, signed(targets), size=x.shape[-1])
    leads = take_along_axis(x, classes[..., None]) - x
    is_target = positions(x.shape[-1], x.device) == classes[..., None]
    shortfalls = relu(where(is_target, 0, margin - leads))
    losses = (shortfalls**2 if is_squared else shortfalls).mean(-1)
    if weight:
        losses = losses * take(converted(weight[0], losses.dtype), classes)
    return reduce_losses("multi_margin_loss", losses, reduction)


@autocasts_to_float32
def multilabel_margin_loss(
    x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean"
) -> Tensor:
    """`multi_margin_loss` between each target and each class that isn't one, with a margin of 1.

    `targets` has the shape of `x`. Each row lists classes, and ends at its first negative number.
    """
    op = "multilabel_margin_loss"
    scores = _scores(op, x)
    check_kind(op, check_tensor(op, targets).dtype, INTEGER, "targets")
    if targets.shape != x.shape:
        raise ShapeError(f"{op}: shapes {x.shape} and {targets.shape} must be equal")
    return apply(_multilabel_margin, scores, targets, reduction=as_reduction(op, reduction))


@derived_gradient
@composite()
def _multilabel_margin(scores: Tensor, targets: Tensor, *, reduction: str) -> Tensor:
    is_listed = cumulative_min(signed(targets), -1) >= 0
    classes = where(is_listed, signed(targets), 0)
    leads = take_along_axis(scores, classes)[..., None] - scores[..., None, :]
    is_named = is_listed[..., None] & (
        classes[..., None] == positions(scores.shape[-1], scores.device)
    )
    is_rival = is_listed[..., None] & ~is_named.any(-2, keepdims=True)
    losses = relu(where(is_rival, 1 - leads, 0)).sum(-2).mean(-1)
    return reduce_losses("multilabel_margin_loss", losses, reduction)


@autocasts_to_float32
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    /,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any distance; by default, `pairwise_distance`."""
    op = "triplet_margin_with_distance_loss"
    anchor, positive, negative = float_operands(op, anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    if not callable(distance):
        raise ArgumentError(f"{op}: distance_function must be callable, not {distance!r}")
    far = distance(anchor, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    excess = distance(anchor, positive) - far + as_operand(op, "margin", margin, 0)
    return reduce_losses(op, excess.clip(0), reduction)
