"""The common functions, as methods. Each is documented with the function of its name."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ingle.core.dtypes import DTypeLike
from ingle.core.shapes import Axes, ShapeLike

if TYPE_CHECKING:
    import ingle as namespace
    from ingle.tensor.tensor import Tensor
else:
    # The functions are built on `Tensor`, so they are looked up when a method is called.
    namespace = sys.modules["ingle"]

__all__ = ["Methods", "namespace"]


def _gathered(sizes: tuple[Any, ...]) -> Any:
    """Lets `f(2, 3)` and `f((2, 3))` mean the same."""
    return sizes[0] if len(sizes) == 1 else sizes


class Methods:
    __slots__ = ()

    def astype(self: Any, dtype: DTypeLike) -> Tensor:
        return namespace.astype(self, dtype)

    def reshape(self: Any, *shape: ShapeLike) -> Tensor:
        return namespace.reshape(self, _gathered(shape))

    def permute_dims(self: Any, *axes: ShapeLike) -> Tensor:
        return namespace.permute_dims(self, _gathered(axes))

    def swapaxes(self: Any, axis1: int, axis2: int) -> Tensor:
        return namespace.swapaxes(self, axis1, axis2)

    def broadcast_to(self: Any, shape: ShapeLike) -> Tensor:
        return namespace.broadcast_to(self, shape)

    def expand_dims(self: Any, axis: ShapeLike) -> Tensor:
        return namespace.expand_dims(self, axis)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        return namespace.squeeze(self, axis)

    def flatten(self: Any, start: int = 0, end: int = -1) -> Tensor:
        return namespace.flatten(self, start, end)

    def clip(self: Any, min: Any = None, max: Any = None) -> Tensor:
        return namespace.clip(self, min, max)

    def abs(self: Any) -> Tensor:
        return namespace.abs(self)

    def exp(self: Any) -> Tensor:
        return namespace.exp(self)

    def log(self: Any) -> Tensor:
        return namespace.log(self)

    def sqrt(self: Any) -> Tensor:
        return namespace.sqrt(self)

    def tanh(self: Any) -> Tensor:
        return namespace.tanh(self)

    def round(self: Any) -> Tensor:
        return namespace.round(self)

    def sum(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        return namespace.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        return namespace.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return namespace.mean(self, axis, keepdims=keepdims)

    def max(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return namespace.max(self, axis, keepdims=keepdims)

    def min(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return namespace.min(self, axis, keepdims=keepdims)

    def any(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return namespace.any(self, axis, keepdims=keepdims)

    def all(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return namespace.all(self, axis, keepdims=keepdims)

    def var(
        self: Any, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        return namespace.var(self, axis, correction=correction, keepdims=keepdims)

    def std(
        self: Any, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        return namespace.std(self, axis, correction=correction, keepdims=keepdims)

    def argmax(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return namespace.argmax(self, axis, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return namespace.argmin(self, axis, keepdims=keepdims)

    def cumulative_sum(self: Any, axis: int | None = None) -> Tensor:
        return namespace.cumulative_sum(self, axis)

    def sort(self: Any, axis: int = -1, *, descending: bool = False) -> Tensor:
        return namespace.sort(self, axis, descending=descending)

    def argsort(self: Any, axis: int = -1, *, descending: bool = False) -> Tensor:
        return namespace.argsort(self, axis, descending=descending)

    def conj(self: Any) -> Tensor:
        return namespace.conj(self)

    @property
    def real(self: Any) -> Tensor:
        return namespace.real(self)

    @property
    def imag(self: Any) -> Tensor:
        return namespace.imag(self)

    @property
    def T(self: Any) -> Tensor:  # noqa: N802
        """The tensor with its axes reversed."""
        return namespace.permute_dims(self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self: Any) -> Tensor:  # noqa: N802
        """The tensor with its last two axes swapped."""
        return namespace.matrix_transpose(self)
