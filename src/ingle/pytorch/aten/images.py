"""Convolution, pooling, resizing and sampling, with their backward ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core.errors import UnsupportedError
from ingle.pytorch.aten.table import Results, Sizes, aten, define, long, pulled_back
from ingle.tensor.tensor import Tensor

_CONVOLUTIONS = {3: ingle.conv1d, 4: ingle.conv2d, 5: ingle.conv3d}
_TRANSPOSED = {3: ingle.conv_transpose1d, 4: ingle.conv_transpose2d, 5: ingle.conv_transpose3d}


def _each(sizes: Sizes) -> Any:
    """One size stands for all axes, and none for the default."""
    return sizes[0] if len(sizes) == 1 else sizes or None


@aten("convolution _convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
    *_tuning: bool,
) -> Tensor:
    stride, padding, dilation = _each(stride), _each(padding), _each(dilation)
    if transposed:
        function = _TRANSPOSED[weight.ndim]
        return function(x, weight, bias, stride, padding, _each(extra), groups, dilation)
    return _CONVOLUTIONS[weight.ndim](x, weight, bias, stride, padding, dilation, groups)


@aten("convolution_backward")
def _convolution_backward(g: Tensor, x: Tensor, weight: Tensor, _bias: Any, *rest: Any) -> Results:
    *settings, wanted = rest
    found = pulled_back(lambda x, w: _convolution(x, w, None, *settings), g, (x, weight), wanted)
    return *found, g.sum((0, *range(2, g.ndim))) if wanted[2] else None


def _backward(forward: Callable[..., Tensor]) -> Callable[..., Any]:
    """The op that takes a gradient, and then the arguments of `forward`."""
    return lambda g, x, *rest: pulled_back(lambda x: forward(x, *rest), g, [x], [True])[0]


def _to_places(g: Tensor, x: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Max pooling's gradient. The indices count the elements of one channel."""
    channels = x.shape[:-rank]
    zeros = ingle.zeros((*channels, math.prod(x.shape[-rank:])), dtype=g.dtype, device=g.device)
    flat = (*channels, math.prod(g.shape[-rank:]))
    return ingle.scatter(zeros, indices.reshape(flat), g.reshape(flat), mode="add").reshape(x.shape)


def _pooling(rank: int) -> None:
    average, largest = (getattr(ingle, f"{name}_pool{rank}d") for name in ("avg", "max"))
    adaptive_average = getattr(ingle, f"adaptive_avg_pool{rank}d")
    adaptive_largest = getattr(ingle, f"adaptive_max_pool{rank}d")

    def average_pool(x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, *rest: Any) -> Any:
        return average(x, _each(kernel), _each(stride), _each(padding), *rest)

    def max_pool(x: Tensor, *settings: Any, indices: bool = False) -> Any:
        return largest(x, *map(_each, settings[:4]), settings[4], indices)

    def max_pool_with_indices(x: Tensor, *settings: Any) -> Results:
        return max_pool(x, *settings), lambda: long(max_pool(x, *settings, indices=True)[1])

    def adaptive_max_pool(x: Tensor, size: Sizes) -> Results:
        return adaptive_largest(x, _each(size)), lambda: long(
            adaptive_largest(x, _each(size), True)[1]
        )

    def max_pool_backward(g: Tensor, x: Tensor, *settings_and_indices: Any) -> Tensor:
        return _to_places(g, x, settings_and_indices[-1], rank)

    def adaptive_average_pool(x: Tensor, size: Sizes) -> Any:
        return adaptive_average(x, _each(size))

    define(f"avg_pool{rank}d", average_pool)
    define(f"max_pool{rank}d", max_pool)
    define(f"max_pool{rank}d_with_indices", max_pool_with_indices)
    define(f"adaptive_avg_pool{rank}d", adaptive_average_pool)
    define(f"adaptive_max_pool{rank}d", adaptive_max_pool)
    if rank == 1:  # PyTorch differentiates these as pools of two axes.
        return
    define(f"_adaptive_avg_pool{rank}d", adaptive_average_pool)
    define(f"avg_pool{rank}d_backward", _backward(average_pool))
    define(f"max_pool{rank}d_with_indices_backward", max_pool_backward)
    define(f"adaptive_max_pool{rank}d_backward", max_pool_backward)
    define(
        f"_adaptive_avg_pool{rank}d_backward",
        lambda g, x: _backward(adaptive_average_pool)(g, x, g.shape[-rank:]),
    )


for _rank in (1, 2, 3):
    _pooling(_rank)


def _resizing(name: str, mode: Any, antialias: bool = False) -> None:
    def resize(x: Tensor, size: Sizes | None, *rest: Any) -> Tensor:
        """The corners' flag, which the nearest modes lack, comes before the factors."""
        *corners, factors = rest
        aligned = corners[0] if corners else None
        return ingle.interpolate(x, size, factors, mode, aligned, antialias=antialias)

    def resize_to(x: Tensor, size: Sizes, *rest: Any) -> Tensor:
        """The factors, if there are any, say where the samples fall."""
        corners, factors = rest[: -len(size)], rest[-len(size) :]
        if any(corners) or not any(factors):
            return resize(x, size, *corners, None)
        scaled = [int(n * (factor or 0)) for n, factor in zip(x.shape[2:], factors, strict=True)]
        if scaled != list(size):
            raise UnsupportedError(f"{name}: the factors {factors} don't give the size {size}")
        return resize(x, None, *corners, factors)

    def backward(g: Tensor, size: Sizes, shape: Sizes, *rest: Any) -> Any:
        x = ingle.zeros(tuple(shape), dtype=g.dtype, device=g.device)
        return _backward(resize_to)(g, x, size, *rest)

    define(f"{name}.vec", resize)
    define(name, resize_to)
    define(f"{name}_backward", backward)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _resizing(f"upsample_nearest{_rank}d", "nearest")
    _resizing(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
    _resizing(f"upsample_{_linear}{_rank}d", _linear)
_resizing("upsample_bicubic2d", "bicubic")
_resizing("_upsample_bilinear2d_aa", "bilinear", antialias=True)
_resizing("_upsample_bicubic2d_aa", "bicubic", antialias=True)


@aten("grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes: Any = ("bilinear", "nearest", "bicubic")
    paddings: Any = ("zeros", "border", "reflection")
    return ingle.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


@aten("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(g: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Results:
    return pulled_back(lambda *each: _grid_sample(*each, *rest[:3]), g, (x, grid), (True, True))


define("im2col", lambda x, *settings: ingle.im2col(x, *map(_each, settings)))
define("col2im", lambda x, *settings: ingle.col2im(x, *map(_each, settings)))
