"""Rotary positions (Su et al., 2021)."""

from __future__ import annotations

from typing import NamedTuple

from ingle.core.dtypes import float32
from ingle.core.errors import ArgumentError, ShapeError
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import cos, sin
from ingle.functions.precision import widened
from ingle.functions.shape import indexing
from ingle.functions.shape.manipulation import flip
from ingle.nn.checks import check_sizes
from ingle.nn.module import Module
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


@composite()
def _rotate(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool) -> Tensor:
    half = cosines.shape[-1]
    if x.shape[-2:] != (cosines.shape[-2], 2 * half):
        raise ShapeError(
            f"rotary positions: shape {x.shape} must end in {cosines.shape[-2]} positions "
            f"of width {2 * half}"
        )
    axis, split = (-1, (half, 2)) if interleaved else (-2, (2, half))
    pairs = reshaped(widened(x), (*x.shape[:-1], *split))
    is_first = indexing.positions(2, x.device, -1 - axis) == 0
    crossed = flip(pairs, axis=axis) * sines.expand_dims(axis)
    turned = pairs * cosines.expand_dims(axis) + where(is_first, -crossed, crossed)
    return converted(reshaped(turned, x.shape), x.dtype)


gradient(
    _rotate,
    lambda g, cosines, sines, interleaved: apply(
        _rotate, g, cosines, -sines, interleaved=interleaved
    ),
)


class Rotation(NamedTuple):
    """The rotation of each pair of features at some positions. All layers can share one."""

    cosines: Tensor
    sines: Tensor
    interleaved: bool

    def __call__(self, x: Tensor) -> Tensor:
        """Turn queries or keys of shape `(batch, heads, positions, width)`."""
        return apply(_rotate, x, self.cosines, self.sines, interleaved=self.interleaved)


class RotaryEmbedding(Module):
    """Gives the `Rotation` for positions of shape `(length,)` or `(batch, length)`.

    Feature `i` pairs with `i + width / 2`, as in Llama's published weights, or with its neighbour
    if `interleaved`.
    """

    def __init__(self, width: int, base: float = 10000.0, interleaved: bool = False) -> None:
        check_sizes(self, width=width)
        if width % 2 or not base > 0:
            raise ArgumentError(
                f"RotaryEmbedding: needs an even width and a positive base, not {width} and {base}"
            )
        self.width, self.base, self.interleaved = width, float(base), bool(interleaved)

    def forward(self, positions: Tensor) -> Rotation:
        if check_tensor("RotaryEmbedding", positions).ndim not in (1, 2):
            raise ShapeError(f"RotaryEmbedding: positions have 1 or 2 axes, not {positions.shape}")
        steps = converted(indexing.positions(self.width // 2, positions.device), float32)
        frequencies = 1 / self.base ** (steps * 2 / self.width)
        column = positions[:, None] if positions.ndim == 1 else positions[:, None, :, None]
        angles = converted(column.detach(), float32) * frequencies
        return Rotation(cos(angles), sin(angles), self.interleaved)

    def extra_repr(self) -> str:
        return f"{self.width}, base={self.base:g}"
