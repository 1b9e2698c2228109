"""Normalisation of layers and of vectors. Half types compute in float32 and round once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.modes import ACTIVE
from ingle.core.shapes import Axes, Shape, as_integer, broadcast, check_broadcasts_to
from ingle.device.shortcuts import suits_plain_moments, try_plain_formula
from ingle.functions.arguments import as_operand, as_real, sorted_axes
from ingle.functions.autocasting import autocasts_to_float32, to_float32
from ingle.functions.creation import ones_like, zeros_like
from ingle.functions.dtype_info import result_type
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.precision import widened
from ingle.functions.reduce.norms import sum_of_squares, unit_vectors
from ingle.functions.shape.manipulation import broadcast_arrays
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import common_dtype
from ingle.tensor.batching import Batch, batching
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor


def _moments(
    x: Tensor, axes: Shape, eps: float, centred: bool, careful: bool = True
) -> tuple[Tensor, ...]:
    """The deviations and the reciprocal standard deviation.

    If centred, the mean, its rounding error (the residue) and the variance follow.
    Without `careful`, a large mean costs digits, and the squares may overflow or underflow.
    """
    x, count = widened(x), math.prod(x.shape[axis] for axis in axes)
    mean = x.mean(axes, keepdims=True) if centred else None
    deviations = x if mean is None else x - mean
    squares, factor = sum_of_squares(deviations, axes, careful, eps)
    variance = squares / count
    if not careful:
        scale = 1 / sqrt(variance + eps)
        return (x, scale) if mean is None else (deviations, scale, mean, zeros_like(mean), variance)
    if mean is not None:  # The corrected two-pass formula: this sum shares the squares' pass.
        residue = deviations.mean(axes, keepdims=True)
        variance = (variance - (residue * factor) ** 2).clip(0)
    # A small factor can round `eps` away, which matters only if the variance is 0.
    root = sqrt(variance + eps * factor * factor) / factor
    scale = 1 / where(root == 0, math.sqrt(eps), root)
    if mean is None:
        return x, scale
    return deviations - residue, scale, mean, residue, variance / factor / factor


def _affine(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


@composite()
def _normalization(
    x: Tensor, *parameters: Tensor, axes: Shape, eps: float, centred: bool, careful: bool
) -> tuple[Tensor, ...]:
    """The result, then the statistics of `_moments`.

    The parameters are nothing, a weight, or a weight and a bias. The statistics carry no gradient.
    """
    for parameter in parameters:
        check_broadcasts_to("normalization", parameter.shape, x.shape)
    deviations, scale, *rest = _moments(x, axes, eps, centred, careful)
    return converted(_affine(deviations * scale, *parameters), x.dtype), scale, *rest


try_plain_formula(_normalization, lambda call, operands, out: suits_plain_moments(call, *out[1:]))


def _summed_to(terms: Tensor, like: Tensor) -> Tensor:
    shape = (1,) * (terms.ndim - like.ndim) + like.shape
    total = terms.sum(tuple(axis for axis, size in enumerate(shape) if size == 1))
    return converted(reshaped(total, like.shape), like.dtype)


def _is_constant_along(axes: Shape, x: Tensor, *parameters: Tensor) -> bool:
    shapes = [(1,) * (x.ndim - each.ndim) + each.shape for each in parameters]
    return all(shape[axis] == 1 for shape in shapes for axis in axes)


@composite()
def _normalization_backward(
    g: Tensor, x: Tensor, scale: Tensor, *others: Tensor, axes: Shape, centred: bool
) -> tuple[Tensor, ...]:
    """`others` are the mean and its residue, if centred, and then the parameters."""
    g, parameters = widened(g), others[2 * centred :]
    x_hat = (widened(x) - others[0] - others[1] if centred else widened(x)) * scale
    if centred and parameters and _is_constant_along(axes, x, *parameters):
        # As in batch norm. The parameters' gradients then follow from the same two sums.
        sums = [each.sum(axes, keepdims=True) for each in (g * x_hat, g)]
        along, level = (each / math.prod(x.shape[axis] for axis in axes) for each in sums)
        across = (g - x_hat * along - level) * parameters[0]
        return converted(across * scale, x.dtype), *map(_summed_to, sums, parameters)
    g_hat = _affine(g, *parameters[:1])
    along = x_hat * (g_hat * x_hat).mean(axes, keepdims=True)
    across = g_hat - along - g_hat.mean(axes, keepdims=True) if centred else g_hat - along
    return converted(across * scale, x.dtype), *map(_summed_to, (g * x_hat, g), parameters)


def _normalization_gradients(
    g_first: Tensor,
    operands: Sequence[Tensor],
    out: Sequence[Tensor],
    axes: Shape,
    eps: float,
    centred: bool,
) -> tuple[Tensor, ...]:
    x, *parameters = operands
    # A higher derivative has to see how the statistics depend on `x`.
    statistics = (_moments(x, axes, eps, centred) if out[0].requires_grad else out)[1:4]
    return apply_many(
        _normalization_backward, g_first, x, *statistics, *parameters, axes=axes, centred=centred
    )


joint_gradient(_normalization, _normalization_gradients)


def _batched_normalization(batch: Batch) -> Sequence[Tensor]:
    rank = batch.call.inputs[0].ndim
    parameters = [batch.aligned(i, rank) for i in range(1, len(batch.operands))]
    return batch.apply(batch.whole(0), *parameters, **batch.shifted_axes())


batching(_batched_normalization, _normalization)


def _parameters(weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, ...]:
    if bias is None:
        return () if weight is None else (weight,)
    return ones_like(bias) if weight is None else weight, bias


def _normalized(
    op: str,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axes: Sequence[int],
    eps: float,
    centred: bool = True,
) -> tuple[Tensor, ...]:
    check_kind(op, x.dtype, FLOAT)
    parameters = _parameters(weight, bias)
    return apply_many(
        _normalization,
        x,
        *parameters,
        axes=tuple(axes),
        eps=as_real(op, "eps", eps, 0),
        centred=centred,
        careful=True,
    )


def _last_axes(op: str, x: Tensor, *parameters: Tensor | None) -> range:
    shape = check_tensor(op, x)._type.shape
    given = [check_tensor(op, each)._type.shape for each in parameters if each is not None]
    rank = len(given[0]) if given else 1
    if not 0 < rank <= len(shape) or given.count(shape[-rank:]) < len(given):
        raise ShapeError(f"{op}: shape {shape} must end in the parameters' shape {given}")
    return range(len(shape) - rank, len(shape))


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, /, *, eps: float = 1e-5
) -> Tensor:
    """`x` at mean 0 and variance 1, times `weight`, plus `bias`.

    It covers as many of the last axes as the weight or bias has; without them, one.
    """
    if ACTIVE:
        x, weight, bias = to_float32(x, weight, bias)
    axes = _last_axes("layer_norm", x, weight, bias)
    return _normalized("layer_norm", x, weight, bias, axes, eps)[0]


def rms_norm(x: Tensor, weight: Tensor | None = None, /, *, eps: float | None = None) -> Tensor:
    """`x` over its root mean square, times `weight`, along the axes that `layer_norm` covers.

    `eps` defaults to the machine epsilon of the dtype that is computed in.
    """
    if ACTIVE:
        x, weight = to_float32(x, weight)
    axes = _last_axes("rms_norm", x, weight)
    if eps is None:
        eps = 2.0**-52 if x.dtype.bits == 64 else 2.0**-23
    return _normalized("rms_norm", x, weight, None, axes, eps, centred=False)[0]


def _channels(op: str, x: Tensor, **per_channel: Tensor | None) -> int:
    if check_tensor(op, x).ndim < 2:
        raise ShapeError(f"{op}: needs shape (batch, channels, ...), got {x.shape}")
    for name, each in per_channel.items():
        if each is not None and check_tensor(op, each).shape != x.shape[1:2]:
            raise ShapeError(
                f"{op}: {name} needs one element for each channel of shape {x.shape}, "
                f"got shape {each.shape}"
            )
    return x.shape[1]


def _shaped(shape: Shape, *parameters: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else reshaped(each, shape) for each in parameters]


@autocasts_to_float32
def group_norm(
    x: Tensor,
    /,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Each sample's groups of channels at mean 0 and variance 1, times `weight`, plus `bias`."""
    channels = _channels("group_norm", x, weight=weight, bias=bias)
    groups = as_integer("group_norm", "num_groups", num_groups)
    if groups < 1 or channels % groups:
        raise ShapeError(f"group_norm: the channels of {x.shape} form no {groups} equal groups")
    grouped = reshaped(x, (x.shape[0], groups, channels // groups, math.prod(x.shape[2:])))
    weight, bias = _shaped((groups, channels // groups, 1), weight, bias)
    return reshaped(_normalized("group_norm", grouped, weight, bias, (2, 3), eps)[0], x.shape)


@composite()
def _rescale(x: Tensor, mean: Tensor, variance: Tensor, *parameters: Tensor, eps: float) -> Tensor:
    """Each channel normalised by given statistics. The parameters are as for `normalization`."""
    check_kind("batch_norm", x.dtype, FLOAT)
    shape = (x.shape[1],) + (1,) * (x.ndim - 2)
    scale = _affine(1 / sqrt(widened(variance) + eps), *parameters[:1])
    deviations = widened(x) - reshaped(mean, shape)
    return converted(_affine(deviations, *_shaped(shape, scale, *parameters[1:])), x.dtype)


@composite(promotion=common_dtype)
def _moving_average(
    running: Tensor, kept: Tensor, taken: Tensor, factor: Tensor, seen: Tensor, *residue: Tensor
) -> Tensor:
    """Each channel's, with `factor` times the mean of what has been `seen` of it."""
    for each in residue:
        seen = seen + where(each == each, each, 0)  # An infinite mean has none.
    return running * kept + (seen * factor).mean((0, *range(2, seen.ndim))) * taken


def _update_running(running: Tensor | None, momentum: float, factor: float, *seen: Tensor) -> None:
    if running is not None:
        old, *new = (x.detach() for x in (running, *seen))
        average = apply(_moving_average, old, 1 - momentum, momentum, factor, *new)
        running.assign(converted(average, running.dtype))


def _channel_norm(
    op: str,
    x: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    measure: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    mean, variance = running
    channels = _channels(op, x, running_mean=mean, running_var=variance, weight=weight, bias=bias)
    if not measure:
        if mean is None or variance is None:
            raise ArgumentError(f"{op}: without the input's statistics, it needs running ones")
        parameters = _parameters(weight, bias)
        return apply(_rescale, x, mean, variance, *parameters, eps=as_real(op, "eps", eps, 0))
    axes = (0,) * (op == "batch_norm") + tuple(range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        raise ShapeError(f"{op}: statistics need several values per channel, got shape {x.shape}")
    weight, bias = _shaped((channels,) + (1,) * (x.ndim - 2), weight, bias)
    result, _, seen_mean, residue, seen_variance = _normalized(op, x, weight, bias, axes, eps)
    if x.size and (mean is not None or variance is not None):
        momentum = as_operand(op, "momentum", momentum, 0, 1)
        _update_running(mean, momentum, 1.0, seen_mean, residue)
        _update_running(variance, momentum, count / (count - 1), seen_variance)
    return result


def batch_norm(
    x: Tensor,
    /,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Each channel of `(batch, channels, ...)` normalised, times `weight`, plus `bias`.

    In training it uses the batch's statistics, and moves the running ones towards them in place,
    by the fraction `momentum`. Otherwise it uses the running ones.
    """
    running = running_mean, running_var
    return _channel_norm("batch_norm", x, running, weight, bias, training, momentum, eps)


def instance_norm(
    x: Tensor,
    /,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, with statistics for each sample on its own."""
    running = running_mean, running_var
    return _channel_norm("instance_norm", x, running, weight, bias, use_input_stats, momentum, eps)


@autocasts_to_float32
def normalize(x: Tensor, /, p: float = 2.0, axis: Axes = -1, eps: float = 1e-12) -> Tensor:
    """`x` over its norm of order `p` along some axes, or over `eps` if that is greater."""
    axes = sorted_axes("normalize", x, axis)
    check_kind("normalize", x.dtype, FLOAT)
    p, eps = as_real("normalize", "p", p), as_operand("normalize", "eps", eps, 0)
    return converted(unit_vectors(x, p, axes, eps), x.dtype)


@autocasts_to_float32
def cosine_similarity(x1: Tensor, x2: Tensor, /, axis: int = -1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis. The operands broadcast."""
    op = "cosine_similarity"
    broadcast(op, (check_tensor(op, x1).shape, check_tensor(op, x2).shape))
    dtype = result_type(x1, x2)
    check_kind(op, dtype, FLOAT)
    a, b = (normalize(widened(converted(x, dtype)), 2, axis, eps) for x in broadcast_arrays(x1, x2))
    return converted((a * b).sum(axis), dtype)
