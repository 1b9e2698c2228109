"""Loss functions."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.functions.activations import logsumexp
from ingle.functions.creation import positions
from ingle.functions.logic import where
from ingle.functions.selection import take_along_axis
from ingle.functions.statistics import widened
from ingle.functions.transcendental import exp
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def reduce_losses(op: str, losses: Tensor, reduction: str, count: Tensor | None = None) -> Tensor:
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if reduction != "mean":
        raise ArgumentError(f"{op}: reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return losses.mean() if count is None else losses.sum() / count


@composite()
def _class_losses(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's negative log-probability, and the log of each row's total."""
    log_total = logsumexp(widened(logits), -1, keepdims=True)
    return log_total - take_along_axis(logits, targets), log_total


@composite()
def _class_losses_backward(
    g_losses: Tensor, g_log_total: Tensor, logits: Tensor, targets: Tensor, log_total: Tensor
) -> Tensor:
    # The probabilities are computed again from the logits, so they are never stored.
    spread = exp(widened(logits) - log_total) * (g_losses + g_log_total)
    is_target = positions(logits.shape[-1], logits.device) == targets
    return converted(where(is_target, spread - g_losses, spread), logits.dtype)


gradient(
    _class_losses,
    lambda g, logits, targets, out: apply(_class_losses_backward, *g, logits, targets, out[1]),
)


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    /,
    *,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability of each target class, with the classes on the last axis.

    Targets equal to `ignore_index` don't count. Half-precision logits give a float32 loss.
    """
    name = "cross_entropy"
    check_kind(name, check_tensor(name, logits).dtype, FLOAT, "logits")
    check_kind(name, check_tensor(name, targets).dtype, INTEGER, "targets")
    if logits.ndim == 0 or logits.shape[:-1] != targets.shape:
        raise ShapeError(
            f"{name}: logits {logits.shape} need the targets' shape {targets.shape}, then classes"
        )
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"{name}: label_smoothing is from 0 to 1, not {label_smoothing}")
    targets = converted(targets, dtypes.sized("signed", max(targets.dtype.itemsize, 4)))
    counted = targets != ignore_index
    # A negative class is a mistake, not a count from the end: push it out of range.
    classes = where(counted, where(targets < 0, targets - logits.shape[-1], targets), 0)
    losses, log_total = apply_many(_class_losses, logits, classes[..., None])
    if label_smoothing:
        uniform = log_total - widened(logits).mean(-1, keepdims=True)
        losses = losses * (1 - label_smoothing) + uniform * label_smoothing
    return reduce_losses(name, where(counted, losses[..., 0], 0), reduction, counted.sum())
