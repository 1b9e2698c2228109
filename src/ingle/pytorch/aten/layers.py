"""Norms and losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ingle
from ingle.functions.precision import widened
from ingle.pytorch.aten.table import Results, Sizes, aten, cast, define
from ingle.tensor.indexing import reshaped
from ingle.tensor.tensor import Tensor

_REDUCTIONS: tuple[Any, ...] = ("none", "mean", "sum")


def _statistics(x: Tensor, axes: Sizes, eps: float, shape: Sizes) -> Results:
    """The mean and the reciprocal deviation, which PyTorch's backward graphs ask for."""
    axes = tuple(axes)
    return (
        lambda: widened(x).mean(axes).reshape(shape),
        lambda: ingle.rsqrt(widened(x).var(axes) + eps).reshape(shape),
    )


def _scale(x: Tensor, shape: Sizes, weight: Tensor | None) -> Tensor | None:
    """Ingle's norms cover the weight's axes, so ones may have to stand in for a missing one."""
    if weight is None and len(shape) > 1:
        return ingle.ones(tuple(shape), dtype=x.dtype, device=x.device.inner())
    return weight


@aten("layer_norm")
def _layer_norm(x: Tensor, shape: Sizes, weight: Any, bias: Any, eps: float, *_cudnn: Any) -> Any:
    return ingle.layer_norm(x, _scale(x, shape, weight), bias, eps=eps)


@aten("native_layer_norm")
def _native_layer_norm(x: Tensor, shape: Sizes, weight: Any, bias: Any, eps: float) -> Results:
    kept = x.ndim - len(shape)
    rows = x.shape[:kept] + (1,) * len(shape)
    return _layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(kept, x.ndim), eps, rows)


@aten("rms_norm")
def _rms_norm(x: Tensor, shape: Sizes, weight: Tensor | None, eps: float | None) -> Tensor:
    return ingle.rms_norm(x, _scale(x, shape, weight), eps=eps)


define("group_norm", lambda x, groups, w, b, eps, _cudnn: ingle.group_norm(x, groups, w, b, eps))


@aten("native_group_norm")
def _native_group_norm(x: Tensor, weight: Any, bias: Any, *sizes_and_eps: Any) -> Results:
    batch, channels, area, groups, eps = sizes_and_eps
    grouped = reshaped(x, (batch, groups, channels // groups * area))
    result = ingle.group_norm(x, groups, weight, bias, eps)
    return result, *_statistics(grouped, (2,), eps, (batch, groups))


@aten("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    """The result, the batch's statistics, and the new running ones."""
    if not training:
        result = ingle.batch_norm(x, mean, variance, weight, bias, False, momentum, eps)
        return result, *(lambda: x.inner().reshape(-1)[:0],) * 2, mean, variance
    running = [None if each is None else each.detach() for each in (mean, variance)]
    result = ingle.batch_norm(x, running[0], running[1], weight, bias, True, momentum, eps)
    return result, *_statistics(x, (0, *range(2, x.ndim)), eps, x.shape[1:2]), *running


@aten("_native_batch_norm_legit_no_training")
def _fixed_batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *rates: Any) -> Any:
    return _batch_norm(x, weight, bias, mean, var, False, *rates)[:3]


@aten("_native_batch_norm_legit.no_stats")
def _stateless_batch_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Results:
    return _batch_norm(x, weight, bias, None, None, *settings)[:3]


def _like_input(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Ingle's losses widen half types, and PyTorch's don't."""
    return lambda x, *rest: cast(loss(x, *rest), x.dtype)


@aten("cross_entropy_loss")
@_like_input
def _cross_entropy(
    x: Tensor, targets: Tensor, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    return ingle.cross_entropy(
        x,
        targets,
        weight,
        reduction=_REDUCTIONS[reduction],
        ignore_index=ignored,
        label_smoothing=smoothing,
        axis=min(x.ndim - 1, 1),
    )


@aten("nll_loss_nd nll_loss nll_loss2d")
@_like_input
def _nll_loss(x: Tensor, targets: Tensor, weight: Any, reduction: int, ignored: int) -> Tensor:
    targets = targets if x.ndim > 1 else reshaped(targets, ())
    how, axis = _REDUCTIONS[reduction], min(x.ndim - 1, 1)
    return ingle.nll_loss(x, targets, weight, reduction=how, ignore_index=ignored, axis=axis)


@aten("binary_cross_entropy")
@_like_input
def _binary_cross_entropy(x: Tensor, targets: Tensor, weight: Any, reduction: int) -> Tensor:
    return ingle.binary_cross_entropy(x, targets, weight, reduction=_REDUCTIONS[reduction])


@aten("binary_cross_entropy_with_logits")
@_like_input
def _logistic_loss(x: Tensor, targets: Tensor, weight: Any, positive: Any, reduction: int) -> Any:
    how = _REDUCTIONS[reduction]
    return ingle.binary_cross_entropy_with_logits(
        x, targets, weight, reduction=how, pos_weight=positive
    )


def _regression(name: str, *settings: str) -> None:
    function = getattr(ingle, name)

    def loss(x: Tensor, targets: Tensor, reduction: int, *values: float) -> Any:
        options = dict(zip(settings, values, strict=True))
        return function(x, targets, reduction=_REDUCTIONS[reduction], **options)

    define(name, _like_input(loss))


_regression("mse_loss")
_regression("huber_loss", "delta")
_regression("smooth_l1_loss", "beta")


@aten("ctc_loss.IntList ctc_loss.Tensor")
@_like_input
def _ctc_loss(x: Tensor, targets: Tensor, steps: Any, lengths: Any, *settings: Any) -> Tensor:
    blank, reduction, zero_infinity = settings
    how = _REDUCTIONS[reduction]
    return ingle.ctc_loss(x, targets, steps, lengths, blank, how, zero_infinity)
