"""Normalisation layers."""

from __future__ import annotations

from typing import ClassVar

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape, ShapeLike, as_integers
from ingle.device.device import DeviceLike, as_device
from ingle.functions.arguments import as_real
from ingle.functions.creation import ones, zeros
from ingle.functions.neural.local_response import local_response_norm
from ingle.functions.neural.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    rms_norm,
)
from ingle.nn.activations import FunctionLayer
from ingle.nn.checks import check_divides, check_sizes
from ingle.nn.init import new_weight
from ingle.nn.module import Module
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


class _LastAxesNorm(Module):
    normalized_shape: Shape
    weight: Tensor | None
    eps: float | None

    def _scale(self, x: Tensor) -> Tensor:
        """The weight's shape says which axes to cover, so ones stand in for a missing one."""
        if self.weight is not None:
            return self.weight
        x = check_tensor(type(self).__name__, x)
        return ones(self.normalized_shape, dtype=x.dtype, device=x.device)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class LayerNorm(_LastAxesNorm):
    """Mean 0 and variance 1 over the last axes, then a learned scale and shift."""

    eps: float

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.normalized_shape = shape = as_integers("LayerNorm", "the shape", normalized_shape)
        self.eps = eps
        self.weight = new_weight(shape, dtype, device, 1.0) if elementwise_affine else None
        self.bias = new_weight(shape, dtype, device) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self._scale(x), self.bias, eps=self.eps)


class RMSNorm(_LastAxesNorm):
    """A root mean square of 1 over the last axes, then a learned scale."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.normalized_shape = shape = as_integers("RMSNorm", "the shape", normalized_shape)
        self.eps = eps
        self.weight = new_weight(shape, dtype, device, 1.0) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self._scale(x), eps=self.eps)


class GroupNorm(Module):
    """Mean 0 and variance 1 over each group of a sample's channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, num_groups=num_groups, num_channels=num_channels)
        check_divides(self, num_channels=num_channels, num_groups=num_groups)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = new_weight((num_channels,), dtype, device, 1.0) if affine else None
        self.bias = new_weight((num_channels,), dtype, device) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}"


class _ChannelNorm(Module):
    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    num_batches_tracked: Tensor | None = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        check_sizes(self, num_features=num_features)
        as_real(type(self).__name__, "momentum", momentum, 0, 1)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.weight = new_weight((num_features,), dtype, device, 1.0) if affine else None
        self.bias = new_weight((num_features,), dtype, device) if affine else None
        if track_running_stats:
            count = zeros((), dtype=as_device(device).settings.int_dtype, device=device)
            self.register_buffer("running_mean", zeros(num_features, dtype=dtype, device=device))
            self.register_buffer("running_var", ones(num_features, dtype=dtype, device=device))
            self.register_buffer("num_batches_tracked", count)

    def _arguments(
        self, x: Tensor
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None, bool]:
        name = type(self).__name__
        if check_tensor(name, x).ndim not in self._ranks or x.shape[1] != self.num_features:
            raise ShapeError(
                f"{name}: needs (batch, {self.num_features}, ...) with "
                f"{' or '.join(map(str, self._ranks))} axes, got shape {x.shape}"
            )
        measures = self.training or self.running_mean is None
        return self.running_mean, self.running_var, self.weight, self.bias, measures

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class _BatchNorm(_ChannelNorm):
    def forward(self, x: Tensor) -> Tensor:
        result = batch_norm(x, *self._arguments(x), self.momentum, self.eps)
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
        return result


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, dtype=dtype, device=device
        )

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(x, *self._arguments(x), self.momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`ingle.batch_norm` for `(batch, channels, length)`, or without the length."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`ingle.batch_norm` for `(batch, channels, height, width)`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`ingle.batch_norm` for `(batch, channels, depth, height, width)`."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`ingle.instance_norm` for `(batch, channels, length)`."""

    _ranks = (3,)


class InstanceNorm2d(_InstanceNorm):
    """`ingle.instance_norm` for `(batch, channels, height, width)`."""

    _ranks = (4,)


class InstanceNorm3d(_InstanceNorm):
    """`ingle.instance_norm` for `(batch, channels, depth, height, width)`."""

    _ranks = (5,)


class LocalResponseNorm(FunctionLayer):
    """`ingle.local_response_norm`."""

    _function = local_response_norm

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        check_sizes(self, size=size)
        self._keep(size=size, alpha=alpha, beta=beta, k=k)
