"""Pooling, depthwise convolution and their gradients, with the channels last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.tiles import panel_vectors
from ingle.compiler.kernel.templates.cpu.vectors import flattened, lanes_of
from ingle.compiler.kernel.templates.cpu.windows import (
    SEGMENT,
    Slide,
    Sliding,
    Windows,
    correlate_windows,
    reduce_windows,
    spread_windows,
)
from ingle.core.shapes import Shape, contiguous_strides
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass
from ingle.functions.neural import pooling
from ingle.functions.shape.windows import SlidingWindow
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op
from ingle.runtimes.cpu.images import (
    ImageRoutine,
    dot,
    for_floats,
    image_strides,
    phases,
    strides_in,
    with_channels_last,
)
from ingle.runtimes.cpu.passes import Operand, Steps
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_FEWEST_CHANNELS = 4
_MOST_TERMS = 1024
_MOST_PARTS, _FEWEST_WINDOWS = 32, 512


def suits_channels(channels: int, stride: Shape) -> bool:
    """Few channels leave lanes idle. The decomposition's vectors run along the pixels instead,
    which is quicker unless a stride makes it gather."""
    return channels >= _FEWEST_CHANNELS or stride[-1] > 1


def _windows(values: Operand, image: Operand, window: SlidingWindow, taps: Shape = ()) -> Windows:
    """`values` has an element for each window, and `taps` are a weight's spatial strides."""
    origins = [-each for each in window.padding]
    axes = map(
        Slide,
        *(values.shape[2:], window.size, image.shape[2:], origins, window.stride, window.dilation),
        *(values.strides[2:], taps or (0,) * window.rank, image.strides[2:]),
    )
    sample_strides = values.strides[0], image.strides[0]
    return Windows(image.shape[1], image.shape[0], *sample_strides, 0, 0, 1, list(axes))


class _Channelwise(ImageRoutine):
    combine: Any = "weighted"

    def result(self, steps: Steps) -> Operand:
        shape = self.call.output.shape
        return Operand(steps.result, shape, image_strides(shape), self.dtype)

    def chunks(self, channels: int) -> int:
        vectors = panel_vectors(channels, self.dtype, self.target)
        return ceil_div(channels, vectors * lanes_of(self.dtype, self.target))

    def slide(
        self,
        steps: Steps,
        kernel: Callable[[Sliding, Target], Kernel],
        windows: Windows,
        groups: int,
        buffers: Sequence[int],
    ) -> None:
        vectors = panel_vectors(windows.channels, self.dtype, self.target)
        epilogue = self.epilogue if self.takes_epilogue else ()
        sliding = Sliding(self.combine, self.dtype, len(windows.axes), vectors, epilogue)
        each_sample = math.prod(axis.windows * axis.taps for axis in windows.axes)
        geometry = Geometry(groups, work=2 * windows.samples * windows.channels * each_sample)
        steps.passes.append(Pass((kernel, sliding), geometry, buffers, flattened(windows), True))

    def reduce(self, steps: Steps, windows: Windows, *operands: Operand) -> None:
        windows = windows._replace(parts=ceil_div(windows.axes[-1].windows, SEGMENT))
        buffers = [*(each.buffer for each in operands), *steps.epilogue_buffers]
        self.slide(steps, reduce_windows, windows, windows.rows * windows.parts, buffers)


class _Pooling(_Channelwise):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine, call)
        self.combine = (
            "max" if call.op in (pooling._max_pool, pooling._max_pool_backward) else "sum"
        )
        self.pool = SlidingWindow(*self.attrs["window"])


class Pool(_Pooling):
    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        x = with_channels_last(steps, operands[0])
        self.reduce(steps, _windows(self.result(steps), x, self.pool), x)


class PoolGradient(_Pooling):
    images = 3

    def write(self, steps: Steps, *operands: Operand) -> None:
        dense = [with_channels_last(steps, each, is_dense=True) for each in operands]
        windows = _windows(dense[0], self.result(steps), self.pool)
        windows = windows._replace(parts=self.chunks(windows.channels))
        buffers = [*(each.buffer for each in dense), steps.result]
        self.slide(steps, spread_windows, windows, windows.samples * windows.parts, buffers)


def _taps_first(shape: Shape) -> Shape:
    return strides_in((*range(2, len(shape)), 1, 0), shape)


def _moved(steps: Steps, weight: Operand) -> Operand:
    moved = steps.temporary(weight.shape, _taps_first(weight.shape))
    steps.copy(weight, moved)
    return moved


class Depthwise(_Channelwise):
    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        x, weight = with_channels_last(steps, operands[0]), _moved(steps, operands[1])
        windows = _windows(self.result(steps), x, self.window(weight.shape), weight.strides[2:])
        self.reduce(steps, windows, x, weight)


class DepthwiseInputGradient(_Channelwise):
    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        g, weight = with_channels_last(steps, operands[0]), _moved(steps, operands[1])
        window, result = self.window(weight.shape), self.result(steps)
        whole = _windows(result, g, window, weight.strides[2:])
        for phase in phases(result.shape[2:], window):
            axes = [
                Slide(
                    *(p.windows, p.taps, axis.extent, p.source, 1, -p.source_step),
                    *(axis.window_stride * axis.step, axis.tap_stride * p.tap_step),
                    axis.image_stride,
                )
                for p, axis in zip(phase, whole.axes, strict=True)
            ]
            windows = whole._replace(
                axes=axes,
                window_start=dot([p.first for p in phase], result.strides[2:]),
                tap_start=dot([p.tap for p in phase], weight.strides[2:]),
            )
            self.reduce(steps, windows, g, weight)


class DepthwiseWeightGradient(_Channelwise):
    images = 2

    def output_order(self, position: int) -> None:
        return None

    def write(self, steps: Steps, *operands: Operand) -> None:
        (g, x), shape = (
            (with_channels_last(steps, each) for each in operands),
            self.call.output.shape,
        )
        own = _taps_first(shape)
        windows = _windows(g, x, self.window(shape), own[2:])
        count = windows.rows * windows.axes[-1].windows
        parts = min(ceil_div(count, _FEWEST_WINDOWS), _MOST_PARTS)
        partial = steps.temporary((parts, *shape), (math.prod(shape), *own))
        groups, buffers = parts * self.chunks(shape[0]), (g.buffer, x.buffer, partial.buffer)
        self.slide(steps, correlate_windows, windows._replace(parts=parts), groups, buffers)
        result = Operand(steps.result, shape, contiguous_strides(shape), self.dtype)
        steps.copy(partial._replace(shape=shape, strides=own), result, parts=parts)


_ROUTINES: dict[Op, Any] = {
    pooling._max_pool: Pool,
    pooling._window_sums: Pool,
    pooling._max_pool_backward: PoolGradient,
    pooling._window_sums_backward: PoolGradient,
}


@implements("plan", "cpu", *_ROUTINES)
def _pooling(engine: Engine, call: Call) -> ImageRoutine | Graph | None:
    def as_batch(*operands: Tensor) -> Tensor:
        return apply(call.op, *(x[None] for x in operands), **call.attrs)[0]

    shape, window = call.output.shape, SlidingWindow(*call.attrs["window"])
    if len(shape) == window.rank + 1:
        return trace(as_batch, *call.inputs)
    if len(shape) != window.rank + 2 or not suits_channels(shape[1], window.stride):
        return None
    if _ROUTINES[call.op] is Pool and shape[1] < _FEWEST_CHANNELS:
        return None  # Only a gradient's gathers cost more than the idle lanes.
    if call.op is pooling._window_sums and math.prod(window.size) > _MOST_TERMS:
        return None  # A reduction adds so many more accurately, and on more threads.
    return for_floats(_ROUTINES[call.op], engine, call)
