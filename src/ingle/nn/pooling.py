"""Pooling layers. Inputs are `(batch, channels, ...)`."""

from __future__ import annotations

from ingle.core.shapes import ShapeLike
from ingle.functions.neural import adaptive_pooling, pooling
from ingle.nn.activations import FunctionLayer


class _MaxPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: ShapeLike,
        stride: ShapeLike | None = None,
        padding: ShapeLike = 0,
        dilation: ShapeLike = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class _AvgPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: ShapeLike,
        stride: ShapeLike | None = None,
        padding: ShapeLike = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )


class _AdaptivePool(FunctionLayer):
    def __init__(self, output_size: adaptive_pooling.OutputSize) -> None:
        self._keep(output_size=output_size)


class MaxPool1d(_MaxPool):
    """`ingle.max_pool1d`."""

    _function = pooling.max_pool1d


class MaxPool2d(_MaxPool):
    """`ingle.max_pool2d`."""

    _function = pooling.max_pool2d


class MaxPool3d(_MaxPool):
    """`ingle.max_pool3d`."""

    _function = pooling.max_pool3d


class AvgPool1d(_AvgPool):
    """`ingle.avg_pool1d`."""

    _function = pooling.avg_pool1d


class AvgPool2d(_AvgPool):
    """`ingle.avg_pool2d`."""

    _function = pooling.avg_pool2d


class AvgPool3d(_AvgPool):
    """`ingle.avg_pool3d`."""

    _function = pooling.avg_pool3d


class AdaptiveAvgPool1d(_AdaptivePool):
    """`ingle.adaptive_avg_pool1d`."""

    _function = adaptive_pooling.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    """`ingle.adaptive_avg_pool2d`."""

    _function = adaptive_pooling.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptivePool):
    """`ingle.adaptive_avg_pool3d`."""

    _function = adaptive_pooling.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptivePool):
    """`ingle.adaptive_max_pool1d`."""

    _function = adaptive_pooling.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    """`ingle.adaptive_max_pool2d`."""

    _function = adaptive_pooling.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptivePool):
    """`ingle.adaptive_max_pool3d`."""

    _function = adaptive_pooling.adaptive_max_pool3d
