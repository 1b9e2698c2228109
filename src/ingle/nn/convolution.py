"""Convolution layers. Inputs are `(batch, channels, ...)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ArgumentError
from ingle.core.shapes import Shape, ShapeLike, as_integers
from ingle.device.device import DeviceLike
from ingle.functions.neural import convolution
from ingle.nn import init
from ingle.nn.checks import check_divides, check_sizes
from ingle.nn.module import Module
from ingle.nn.parameters import like_input
from ingle.tensor.tensor import Tensor


class _Convolution(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def _configure(self, inputs: int, outputs: int, kernel_size: ShapeLike, groups: int) -> None:
        name = type(self).__name__
        check_sizes(self, in_channels=inputs, out_channels=outputs, groups=groups)
        check_divides(self, in_channels=inputs, groups=groups)
        check_divides(self, out_channels=outputs, groups=groups)
        sizes = as_integers(name, "kernel_size", kernel_size)
        if len(sizes) not in (1, self._rank) or min(sizes) < 1:
            raise ArgumentError(
                f"{name}: kernel_size is one positive size or {self._rank}, not {kernel_size}"
            )
        self.in_channels, self.out_channels, self.groups = inputs, outputs, groups
        self.kernel_size = sizes * (self._rank // len(sizes))

    def _make_weights(
        self, channels: Shape, bias: bool, dtype: DTypeLike | None, device: DeviceLike | None
    ) -> None:
        shape = (*channels, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = init.layer_weight(shape, fan_in, dtype, device)
        self.bias = init.layer_weight((self.out_channels,), fan_in, dtype, device) if bias else None

    def _convolve(self, x: Tensor, **window: object) -> Tensor:
        bias = None if self.bias is None else like_input(self.bias, x)
        weight = like_input(self.weight, x)
        return type(self)._function(x, weight, bias, groups=self.groups, **window)

    def extra_repr(self) -> str:
        usual = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}
        shown = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"]
        shown += [f"{k}={getattr(self, k)!r}" for k, v in usual.items() if getattr(self, k, v) != v]
        return ", ".join(shown + ["bias=False"] * (self.bias is None))


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: ShapeLike,
        stride: ShapeLike = 1,
        padding: convolution.Padding = 0,
        dilation: ShapeLike = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self._make_weights((out_channels, in_channels // groups), bias, dtype, device)

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(x, stride=self.stride, padding=self.padding, dilation=self.dilation)


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: ShapeLike,
        stride: ShapeLike = 1,
        padding: ShapeLike = 0,
        output_padding: ShapeLike = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: ShapeLike = 1,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        self._make_weights((in_channels, out_channels // groups), bias, dtype, device)

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(
            x,
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation=self.dilation,
        )


class Conv1d(_Conv):
    """`ingle.conv1d`, with a learned weight and bias."""

    _rank, _function = 1, convolution.conv1d


class Conv2d(_Conv):
    """`ingle.conv2d`, with a learned weight and bias."""

    _rank, _function = 2, convolution.conv2d


class Conv3d(_Conv):
    """`ingle.conv3d`, with a learned weight and bias."""

    _rank, _function = 3, convolution.conv3d


class ConvTranspose1d(_ConvTranspose):
    """`ingle.conv_transpose1d`, with a learned weight and bias."""

    _rank, _function = 1, convolution.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """`ingle.conv_transpose2d`, with a learned weight and bias."""

    _rank, _function = 2, convolution.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """`ingle.conv_transpose3d`, with a learned weight and bias."""

    _rank, _function = 3, convolution.conv_transpose3d
