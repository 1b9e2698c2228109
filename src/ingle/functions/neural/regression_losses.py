"""Losses for regression and embeddings. Half inputs give a float32 loss."""

from __future__ import annotations

import math

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import check_broadcasts_to
from ingle.functions.arguments import as_operand, as_real, sorted_axes
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import exp, log, log1p, sqrt
from ingle.functions.neural.classification_losses import (
    Reduction,
    float_operands,
    reduce_losses,
    safe_product,
)
from ingle.functions.reduce.norms import p_norm, safe_scale
from ingle.ir import ops
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_LOG_TWO_PI = math.log(2 * math.pi)


def _errors(op: str, x: Tensor, targets: Tensor) -> Tensor:
    x, targets = float_operands(op, x, targets)
    return x - targets


@autocasts_to_float32
def mse_loss(x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean") -> Tensor:
    """The squared difference."""
    return reduce_losses("mse_loss", _errors("mse_loss", x, targets) ** 2, reduction)


@autocasts_to_float32
def l1_loss(x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute difference."""
    return reduce_losses("l1_loss", abs(_errors("l1_loss", x, targets)), reduction)


def _huber(errors: Tensor, delta: float) -> Tensor:
    near = errors.clip(-delta, delta)
    return near * (errors - near * 0.5)


@autocasts_to_float32
def huber_loss(
    x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there."""
    if as_real("huber_loss", "delta", delta) <= 0:
        raise ArgumentError(f"huber_loss: delta must be positive, got {delta}")
    return reduce_losses("huber_loss", _huber(_errors("huber_loss", x, targets), delta), reduction)


@autocasts_to_float32
def smooth_l1_loss(
    x: Tensor, targets: Tensor, /, *, reduction: Reduction = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` with a delta of `beta`, over `beta`. At 0, it is `l1_loss`."""
    op = "smooth_l1_loss"
    beta = as_real(op, "beta", beta, 0)
    errors = _errors(op, x, targets)
    return reduce_losses(op, _huber(errors, beta) / beta if beta else abs(errors), reduction)


@autocasts_to_float32
def poisson_nll_loss(
    x: Tensor,
    targets: Tensor,
    /,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: Reduction = "mean",
) -> Tensor:
    """The negative log-likelihood of counts, given the log of their rate or the rate itself.

    `full` adds Stirling's approximation of `log(targets!)`.
    """
    x, targets = float_operands("poisson_nll_loss", x, targets)
    rate, log_rate = (exp(x), x) if log_input else (x, log(x + eps))
    losses = where(rate == math.inf, rate, rate - safe_product(log_rate, targets))
    if full:
        count = where(targets > 1, targets, 1)
        stirling = (count + 0.5) * log(count) - count + _LOG_TWO_PI / 2
        # For a rate near a large count, the logarithms' terms cancel, so take them together.
        is_near = (targets > 1) & (abs(rate - count) < count * 0.5)
        gap = where(is_near, rate - count, 0)
        ratio = log1p((gap if log_input else gap + eps) / count)
        near = gap - count * ratio + (log(count) + _LOG_TWO_PI) * 0.5
        losses = where(is_near, near, losses + where(targets > 1, stirling, 0))
    return reduce_losses("poisson_nll_loss", losses, reduction)


@autocasts_to_float32
def gaussian_nll_loss(
    x: Tensor,
    targets: Tensor,
    /,
    var: Tensor,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> Tensor:
    """The negative log-likelihood under normal distributions with means `x`.

    `var` broadcasts to `x`, or lacks its last axis, and is held above `eps` without changing its
    gradient. `full` adds the constant term.
    """
    op = "gaussian_nll_loss"
    errors = _errors(op, x, targets)
    var = converted(check_tensor(op, var), errors.dtype)
    var = var[..., None] if x.ndim and var.shape == x.shape[:-1] else var
    check_broadcasts_to(f"{op}'s var", var.shape, x.shape)
    held = where(var < eps, var, 0)
    var = where(var < 0, math.nan, where(var < eps, eps + (held - held.detach()), var))
    losses = (log(var) + errors * (errors / var) + _LOG_TWO_PI * full) * 0.5
    return reduce_losses(op, losses, reduction)


@autocasts_to_float32
def cosine_embedding_loss(
    x1: Tensor,
    x2: Tensor,
    targets: Tensor,
    /,
    margin: float = 0.0,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """`1 - cosine` where the target is 1, and the cosine's excess over `margin` where it is -1."""
    op = "cosine_embedding_loss"
    x1, x2 = float_operands(op, x1, x2)

    def heading(x: Tensor) -> Tensor:
        unit = safe_scale(x, 2, sorted_axes(op, x, -1)).clip(1)
        x = x / unit
        return x / sqrt((x * x).sum(-1, keepdims=True) + 1e-12 / unit / unit)

    cosines = (heading(x1) * heading(x2)).sum(-1)
    if check_tensor(op, targets).shape != cosines.shape:
        raise ShapeError(f"{op}: vectors {x1.shape} need one target each, not {targets.shape}")
    apart = where(targets < 0, (cosines - margin).clip(0), 0)
    return reduce_losses(op, where(targets > 0, 1 - cosines, apart), reduction)


@autocasts_to_float32
def margin_ranking_loss(
    x1: Tensor,
    x2: Tensor,
    targets: Tensor,
    /,
    margin: float = 0.0,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """By how much `x1` fails to lead `x2` by `margin`; where the target is -1, the reverse."""
    x1, x2, targets = float_operands("margin_ranking_loss", x1, x2, targets)
    return reduce_losses("margin_ranking_loss", (margin - targets * (x1 - x2)).clip(0), reduction)


@autocasts_to_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    /,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """By how much `positive` fails to be `margin` nearer to `anchor` than `negative` is.

    With `swap`, `negative` is measured from the nearer of the other two.
    """
    op = "triplet_margin_loss"
    anchor, positive, negative = float_operands(op, anchor, positive, negative)
    p, margin = as_real(op, "p", p), as_operand(op, "margin", margin, 0)

    def distance(a: Tensor, b: Tensor) -> Tensor:
        return p_norm(a - b + eps, p, sorted_axes(op, a, -1), False)

    far = distance(anchor, negative)
    if swap:
        far = apply(ops.minimum, far, distance(positive, negative))
    return reduce_losses(op, (distance(anchor, positive) - far + margin).clip(0), reduction)
