"""Normalisation layers."""

from __future__ import annotations

from ingle.core.dtypes import DTypeLike
from ingle.core.shapes import ShapeLike, as_integers
from ingle.functions.norms import layer_norm
from ingle.nn.init import new_weight
from ingle.nn.module import Module
from ingle.tensor.device import DeviceLike
from ingle.tensor.tensor import Tensor


class LayerNorm(Module):
    """Mean 0 and variance 1 over the last axes, then a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.normalized_shape = shape = as_integers("LayerNorm", "the shape", normalized_shape)
        self.eps = eps
        self.weight = new_weight(shape, dtype, device, 1.0)
        self.bias = new_weight(shape, dtype, device) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, eps=self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"
