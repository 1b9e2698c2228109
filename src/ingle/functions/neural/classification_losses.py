"""Losses for classification. Half-precision inputs give a float32 loss."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape, as_integer, check_broadcasts_to, wrap_axis
from ingle.functions.arguments import as_choice, as_real
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.creation import zeros_like
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import exp, log, log1p
from ingle.functions.neural.activations import log_softmax, logsigmoid
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import checked_index, positions, signed, take, take_along_axis
from ingle.functions.shape.manipulation import moveaxis
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def as_reduction(op: str, reduction: str) -> str:
    return as_choice(op, "reduction", reduction, "mean", "sum", "none")


def reduce_losses(op: str, losses: Tensor, reduction: str, count: Tensor | None = None) -> Tensor:
    reduction = as_reduction(op, reduction)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.mean() if count is None else losses.sum() / count


def float_operands(op: str, x: Tensor, *others: Tensor) -> list[Tensor]:
    """The tensors in the dtype that `x` computes in.

    They must have one shape: `(n, 1)` beside `(n,)` would broadcast to a loss over all pairs.
    """
    check_kind(op, check_tensor(op, x).dtype, FLOAT, "predictions")
    for other in others:
        if check_tensor(op, other).shape != x.shape:
            raise ShapeError(f"{op}: shapes {x.shape} and {other.shape} must be equal")
    return [converted(each, dtypes.accumulator(x.dtype)) for each in (x, *others)]


def safe_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x * weight`, where a weight of 0 also cancels an infinity, as in `0 * log(0)`."""
    return where((weight == 0) & (abs(x) == math.inf), 0, x) * weight


def _with_weight(op: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    check_broadcasts_to(f"{op}'s weight", check_tensor(op, weight).shape, losses.shape)
    return safe_product(losses, converted(weight, losses.dtype))


@composite()
def _class_losses(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each target's negative log-probability, each row's `sum(exp(logits - peak))`, and `peak`.

    That is the row's maximum, and carries no gradient. It is kept apart from the sum, which a large
    one would absorb in a log-sum-exp.
    """
    peak = widened(logits).max(-1, keepdims=True)
    total = exp(widened(logits) - peak).sum(-1, keepdims=True)
    # Subtract the logits first, or a large maximum would absorb a small loss.
    return (peak - take_along_axis(logits, targets)) + log(total), total, peak


@composite()
def _class_losses_backward(
    g_losses: Tensor, g_total: Tensor, logits: Tensor, targets: Tensor, total: Tensor, peak: Tensor
) -> Tensor:
    # A row that is all -inf has NaN probabilities. Give it a zero gradient if it is ignored.
    is_ignored = (peak == -math.inf) & (g_losses == 0)
    factor = where(is_ignored, 0, g_losses / total + g_total)
    # The probabilities are computed again from the logits, so they are never stored.
    spread = exp(widened(logits) - where(peak == -math.inf, 0, peak)) * factor
    is_target = positions(logits.shape[-1], logits.device) == targets
    return converted(where(is_target, spread - g_losses, spread), logits.dtype)


gradient(
    _class_losses,
    lambda g, logits, targets, out: apply(
        _class_losses_backward, *g[:2], logits, targets, out[1], out[2].detach()
    ),
)


def _classes_last(op: str, x: Tensor, axis: int, weight: Tensor | None) -> Tensor:
    check_kind(op, check_tensor(op, x).dtype, FLOAT, "logits")
    axis = wrap_axis(op, axis, x.ndim)
    if not x.shape[axis]:
        raise ShapeError(f"{op}: shape {x.shape} has no classes along axis {axis}")
    if weight is not None and check_tensor(op, weight).shape != (x.shape[axis],):
        raise ShapeError(f"{op}: {x.shape[axis]} classes need one weight each, not {weight.shape}")
    return x if axis == x.ndim - 1 else moveaxis(x, axis, -1)


def _counted(op: str, targets: Tensor, shape: Shape, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The targets, with class 0 for those that are ignored, and which of them count."""
    check_kind(op, check_tensor(op, targets).dtype, INTEGER, "targets")
    if shape[:-1] != targets.shape:
        raise ShapeError(
            f"{op}: logits {shape} need the targets' shape {targets.shape}, then classes; "
            "pass axis=1 for (batch, classes, ...)"
        )
    counted = signed(targets) != as_integer(op, "ignore_index", ignore_index)
    return where(counted, signed(targets), 0), counted


def _checked(op: str, targets: Tensor, shape: Shape, ignore_index: int) -> tuple[Tensor, Tensor]:
    """`_counted`, where a negative class is a mistake, and not a count from the end."""
    classes, counted = _counted(op, targets, shape, ignore_index)
    return apply(checked_index, classes, size=shape[-1]), counted


def _class_weights(weight: Tensor | None, classes: Tensor) -> Tensor | None:
    return None if weight is None else take(widened(weight), classes)


def _reduce_counted(
    op: str, losses: Tensor, counted: Tensor, shares: Tensor | None, reduction: str
) -> Tensor:
    count = counted if shares is None else where(counted, converted(shares, losses.dtype), 0)
    return reduce_losses(op, where(counted, losses, 0), reduction, count.sum())


@composite()
def _cross_entropy(
    logits: Tensor, targets: Tensor, *, reduction: str, ignored: int
) -> tuple[Tensor, ...]:
    """The usual case as one op. Each row's total and peak follow, and carry no gradient."""
    classes, counted = _checked("cross_entropy", targets, logits.shape, ignored)
    losses, *statistics = apply_many(_class_losses, logits, classes[..., None])
    return _reduce_counted("cross_entropy", losses[..., 0], counted, None, reduction), *statistics


@composite()
def _cross_entropy_backward(
    g: Tensor,
    logits: Tensor,
    targets: Tensor,
    total: Tensor,
    peak: Tensor,
    *,
    reduction: str,
    ignored: int,
) -> Tensor:
    classes, counted = _counted("cross_entropy", targets, logits.shape, ignored)
    if logits.requires_grad:  # A higher derivative needs the total's history.
        total = apply_many(_class_losses, logits, classes[..., None])[1]
    g_losses = where(counted, g / counted.sum() if reduction == "mean" else g, 0)[..., None]
    operands = logits, classes[..., None], total, peak
    return apply(_class_losses_backward, g_losses, zeros_like(g_losses), *operands)


gradient(
    _cross_entropy,
    lambda g_first, logits, targets, out, call: apply(
        _cross_entropy_backward, g_first, logits, targets, out[1], out[2].detach(), **call.attrs
    ),
)


@autocasts_to_float32
def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    /,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """The negative log-probability of each target class, with the classes along `axis`.

    Targets equal to `ignore_index` don't count. Float targets, shaped like the logits, are each
    class's probability. `weight` has a factor for each class.
    """
    op = "cross_entropy"
    label_smoothing = as_real(op, "label_smoothing", label_smoothing, 0, 1)
    given, logits = logits, _classes_last(op, logits, axis, weight)
    if check_tensor(op, targets).dtype.kind == "float" and targets.shape == given.shape:
        logits, wanted = float_operands(op, logits, moveaxis(targets, axis, -1))
        wanted = wanted * (1 - label_smoothing) + label_smoothing / logits.shape[-1]
        terms = _with_weight(op, safe_product(-log_softmax(logits), wanted), weight)
        return reduce_losses(op, terms.sum(-1), reduction)
    ignored = as_integer(op, "ignore_index", ignore_index)
    if weight is None and not label_smoothing:
        name = as_reduction(op, reduction)
        return apply_many(_cross_entropy, logits, targets, reduction=name, ignored=ignored)[0]
    classes, counted = _checked(op, targets, logits.shape, ignored)
    shares = _class_weights(weight, classes)
    losses, total, peak = apply_many(_class_losses, logits, classes[..., None])
    losses = _with_weight(op, losses[..., 0], shares)
    if label_smoothing:
        uniform = _with_weight(op, (peak.detach() - widened(logits)) + log(total), weight).mean(-1)
        losses = losses * (1 - label_smoothing) + uniform * label_smoothing
    return _reduce_counted(op, losses, counted, shares, reduction)


@derived_gradient
@composite()
def _nll_loss(
    log_probs: Tensor, targets: Tensor, *weight: Tensor, reduction: str, ignored: int
) -> Tensor:
    op = "nll_loss"
    classes, counted = _checked(op, targets, log_probs.shape, ignored)
    shares = _class_weights(weight[0] if weight else None, classes)
    losses = -widened(take_along_axis(log_probs, classes[..., None])[..., 0])
    return _reduce_counted(op, _with_weight(op, losses, shares), counted, shares, reduction)


@autocasts_to_float32
def nll_loss(
    log_probs: Tensor,
    targets: Tensor,
    /,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
    axis: int = -1,
) -> Tensor:
    """`cross_entropy`, for the result of `log_softmax`."""
    op = "nll_loss"
    log_probs = _classes_last(op, log_probs, axis, weight)
    operands = log_probs, check_tensor(op, targets), *([] if weight is None else [weight])
    ignored = as_integer(op, "ignore_index", ignore_index)
    return apply(_nll_loss, *operands, reduction=as_reduction(op, reduction), ignored=ignored)


_LEAST_LOG = -100


@composite(elementwise=True)
def _binary_cross_entropy(probs: Tensor, targets: Tensor) -> Tensor:
    return (targets - 1) * log1p(-probs).clip(_LEAST_LOG) - targets * log(probs).clip(_LEAST_LOG)


gradient(
    _binary_cross_entropy,
    lambda g, probs, targets: g * (probs - targets) / (probs * (1 - probs)).clip(1e-12),
    lambda g, probs: g * (log1p(-probs).clip(_LEAST_LOG) - log(probs).clip(_LEAST_LOG)),
)


@autocasts_to_float32
def binary_cross_entropy(
    probs: Tensor,
    targets: Tensor,
    /,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """The cross-entropy of probabilities, with each logarithm held above -100.

    A probability outside 0 to 1 gives NaN.
    """
    op = "binary_cross_entropy"
    losses = apply(_binary_cross_entropy, *float_operands(op, probs, targets))
    return reduce_losses(op, _with_weight(op, losses, weight), reduction)


@autocasts_to_float32
def binary_cross_entropy_with_logits(
    logits: Tensor,
    targets: Tensor,
    /,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logits), targets)`, precise for large logits too.

    `pos_weight` scales the loss of the positive targets.
    """
    op = "binary_cross_entropy_with_logits"
    logits, targets = float_operands(op, logits, targets)
    positive = _with_weight(op, safe_product(logsigmoid(logits), targets), pos_weight)
    losses = safe_product(logsigmoid(-logits), targets - 1) - positive
    return reduce_losses(op, _with_weight(op, losses, weight), reduction)


@autocasts_to_float32
def kl_div(
    log_probs: Tensor,
    targets: Tensor,
    /,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`targets * (log(targets) - log_probs)`, where a target of 0 adds nothing.

    The Kullback-Leibler divergence proper is "batchmean": the sum, over the first axis's size.
    """
    log_probs, targets = float_operands("kl_div", log_probs, targets)
    probs = exp(targets) if log_target else targets
    logs = targets if log_target else log(where(probs == 0, 1, probs))
    losses = probs * where(probs == 0, 0, logs - log_probs)
    name = as_choice("kl_div", "reduction", reduction, "batchmean", "mean", "sum", "none")
    if name == "batchmean":
        return losses.sum() / (losses.shape or (1,))[0]
    return reduce_losses("kl_div", losses, reduction)
