"""Linear sampling at a grid's points. A thread finds a point's taps once, for several channels."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import maximum, minimum
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core import dtypes
from ingle.core.dtypes import DType

CHANNELS = 16


class Sampling(NamedTuple):
    dtype: DType
    grid_dtype: DType
    index_dtype: DType
    rank: int
    repeats_border: bool


class _Tap(NamedTuple):
    position: Register
    inside: Register
    weight: Register


def _taps(place: Register, extent: Register, repeats_border: bool) -> list[_Tap]:
    """Both neighbours along one axis. At NaN, neither is inside, and the weights are NaN."""
    last = (extent - 1).to(place.dtype)
    low, high = (last.like(0), last) if repeats_border else (last.like(-3), last + 3)
    place = minimum(maximum(place, low), high)
    below, taps = place.math("floor"), []
    for whole, weight in ((below, 1 - (place - below)), (below + 1, place - below)):
        inside = (whole >= 0) & (whole <= last)
        position = inside.select(whole, 0).to(extent.dtype).at_most(extent - 1)
        taps.append(_Tap(position, inside, weight))
    return taps


def sampling_kernel(sampling: Sampling, target: Target) -> Kernel:
    """Buffers: the images, the grid and the result.

    Parameters: the batch, the channels and the points; then each axis's size, and the scale and the
    shift that take a coordinate plus 1 to a place along it.
    """
    builder, index, dtype = Builder("grid_sample", target), sampling.index_dtype, sampling.dtype
    images, grid = (builder.buffer(memory_dtype(each)) for each in (dtype, sampling.grid_dtype))
    result, wide = builder.buffer(memory_dtype(dtype), True), dtypes.accumulator(dtype)
    batch, channels, points = (builder.parameter(index) for _ in range(3))
    axes = [[builder.parameter(each) for each in (index, wide, wide)] for _ in range(sampling.rank)]
    rest, point = divide(builder.global_thread(THREADS, index), points)
    image, block = divide(rest, (channels + (CHANNELS - 1)) / CHANNELS)
    with builder.when(image < batch):
        by_axis, last_coordinate = [], (image * points + point + 1) * sampling.rank - 1
        for axis, (extent, scale, shift) in enumerate(axes):
            coordinate = from_memory(
                builder.load(grid, last_coordinate - axis), sampling.grid_dtype
            )
            by_axis.append(_taps((coordinate + 1) * scale - shift, extent, sampling.repeats_border))
        corners = []
        for (position, inside, weight), *others in itertools.product(*by_axis):
            for tap, (extent, _, _) in zip(others, axes[1:], strict=True):
                position, inside = position * extent + tap.position, inside & tap.inside
                weight *= tap.weight
            corners.append(_Tap(position, inside, weight))
        area = functools.reduce(operator.mul, (extent for extent, _, _ in axes))
        first, stop = block * CHANNELS, (block * CHANNELS + CHANNELS).at_most(channels)
        with builder.loop(image * channels + first, image * channels + stop, unroll=4) as plane:
            terms = [
                from_memory(builder.load(images, plane * area + position, inside), dtype) * weight
                for position, inside, weight in corners
            ]
            total = functools.reduce(operator.add, terms)
            builder.store(result, plane * points + point, to_memory(total, dtype))
    return builder.kernel
