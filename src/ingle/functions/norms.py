"""Normalisation layers, as functions. Half types compute in float32 and round once."""

from __future__ import annotations

from ingle.core.errors import ShapeError
from ingle.functions.statistics import widened
from ingle.functions.transcendental import sqrt
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply_many
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


@composite()
def _standardize(x: Tensor, *, axes: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`(x - mean) * scale` with a variance of 1 along `axes`, then that mean and that scale."""
    wide = widened(x)
    mean = wide.mean(axes, keepdims=True)
    centred = wide - mean
    scale = 1 / sqrt((centred * centred).mean(axes, keepdims=True) + eps)
    return centred * scale, mean, scale


def _standardize_gradient(
    g: tuple[Tensor, Tensor, Tensor], out: tuple[Tensor, Tensor, Tensor], axes: tuple[int, ...]
) -> Tensor:
    (g_standard, g_mean, g_scale), (standard, _, scale) = g, out
    share = scale.size / max(standard.size, 1)
    offset = g_standard.mean(axes, keepdims=True) * scale - g_mean * share
    slope = ((g_standard * standard).mean(axes, keepdims=True) + g_scale * scale * share) * scale
    return g_standard * scale - offset - standard * slope


gradient(_standardize, _standardize_gradient)


def standardize(op: str, x: Tensor, axes: tuple[int, ...], eps: float) -> tuple[Tensor, ...]:
    check_kind(op, x.dtype, FLOAT)
    return apply_many(_standardize, x, axes=axes, eps=float(eps))


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, /, *, eps: float = 1e-5
) -> Tensor:
    """`x` at mean 0 and variance 1, times `weight`, plus `bias`.

    It covers as many of the last axes as the weight or bias has; without them, one.
    """
    given = [check_tensor("layer_norm", each).shape for each in (weight, bias) if each is not None]
    rank = len(given[0]) if given else 1
    if not 0 < rank <= check_tensor("layer_norm", x).ndim or set(given) - {x.shape[-rank:]}:
        raise ShapeError(f"layer_norm: shape {x.shape} must end in the parameters' shape {given}")
    standard, _, _ = standardize("layer_norm", x, tuple(range(x.ndim - rank, x.ndim)), eps)
    return converted(affine(standard, weight, bias), x.dtype)
