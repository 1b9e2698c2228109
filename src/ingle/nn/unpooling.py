"""Layers that undo max pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from ingle.core.shapes import ShapeLike
from ingle.functions.neural import unpooling
from ingle.nn.module import Module
from ingle.tensor.tensor import Tensor


class _MaxUnpool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self, kernel_size: ShapeLike, stride: ShapeLike | None = None, padding: ShapeLike = 0
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, x: Tensor, indices: Tensor, output_size: ShapeLike | None = None) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return type(self)._function(x, indices, *window, output_size)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class MaxUnpool1d(_MaxUnpool):
    """`ingle.max_unpool1d`."""

    _function = unpooling.max_unpool1d


class MaxUnpool2d(_MaxUnpool):
    """`ingle.max_unpool2d`."""

    _function = unpooling.max_unpool2d


class MaxUnpool3d(_MaxUnpool):
    """`ingle.max_unpool3d`."""

    _function = unpooling.max_unpool3d
