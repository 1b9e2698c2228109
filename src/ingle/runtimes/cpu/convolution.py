"""Convolution and its two gradients, as tiled products that read the images where they lie."""

from __future__ import annotations

import math
from typing import Any

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.cpu.panels import Floats
from ingle.compiler.kernel.templates.cpu.tiles import RANK, Product
from ingle.core.shapes import Shape, contiguous_strides
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.neural import convolution_ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op
from ingle.runtimes.cpu import pooling
from ingle.runtimes.cpu.images import (
    ImageRoutine,
    dot,
    for_floats,
    image_strides,
    padded,
    phases,
    strides_in,
    with_channels_last,
)
from ingle.runtimes.cpu.passes import Operand, Steps

_MOST_PHASES = 64
_GROUPS_WANTED = 32
_SHORTEST_PART = 1024
_TILE_AREA = 256 * 64


def _scaled(strides: Shape, steps: Shape) -> list[int]:
    return [stride * step for stride, step in zip(strides, steps, strict=True)]


class Convolution(ImageRoutine):
    """Rows are pixels, and the inner axis is the weight's own: the inputs, then the taps."""

    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        (x, weight), groups, shape = operands, self.attrs["groups"], self.call.output.shape
        window, result = self.window(weight.shape), image_strides(shape)
        x, outputs = padded(steps, x, window.padding), shape[1] // groups
        own = contiguous_strides(weight.shape)
        pixels = zip(shape[2:], _scaled(x.strides[2:], window.stride), result[2:], strict=True)
        taps = zip(window.size, _scaled(x.strides[2:], window.dilation), own[2:], strict=True)
        product = Product(
            rows=[(shape[0], x.strides[0], result[0]), *pixels],
            inner=[(weight.shape[1], x.strides[1], own[1]), *taps],
            columns=outputs,
            column_stride=own[0],
            batch=[(groups, weight.shape[1] * x.strides[1], outputs * own[0], outputs, outputs)],
        )
        steps.multiply(product, Floats(self.dtype, True), (x.buffer, weight.buffer))


class InputGradient(ImageRoutine):
    """A product for each phase of the stride, with the weight's inputs moved innermost."""

    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        (g, weight), groups, shape = operands, self.attrs["groups"], self.call.output.shape
        window, result = self.window(weight.shape), image_strides(shape)
        outputs, inputs = weight.shape[0] // groups, weight.shape[1]
        if math.prod(window.size) > 1:
            order = (*range(2, len(shape)), 0, 1)
            moved = steps.temporary(weight.shape, strides_in(order, weight.shape))
            steps.copy(weight, moved)
            weight = moved
        every = phases(shape[2:], window)
        margins = tuple(
            max(p.overhang(extent) for p in along)
            for extent, *along in zip(g.shape[2:], *every, strict=True)
        )
        g = padded(steps, g, margins)
        for phase in every:
            axes = list(zip(phase, g.strides[2:], weight.strides[2:], strict=True))
            taps = [(p.taps, -p.source_step * a, p.tap_step * b) for p, a, b in axes]
            counts, sources = [p.windows for p in phase], [p.source for p in phase]
            pixels = zip(counts, g.strides[2:], _scaled(result[2:], window.stride), strict=True)
            product = Product(
                rows=[(shape[0], g.strides[0], result[0]), *pixels],
                inner=[*taps, (outputs, g.strides[1], weight.strides[0])],
                columns=inputs,
                column_stride=1,
                batch=[
                    (groups, outputs * g.strides[1], outputs * weight.strides[0], inputs, inputs)
                ],
                starts=(
                    dot(sources, g.strides[2:]) + dot(margins, g.strides[2:]),
                    dot([p.tap for p in phase], weight.strides[2:]),
                    dot([p.first for p in phase], result[2:]),
                ),
            )
            steps.multiply(product, Floats(self.dtype, False), (g.buffer, weight.buffer))


class WeightGradient(ImageRoutine):
    """The inner axis is the pixels. Its parts give transposed results, which a copy adds up."""

    images = 2

    def output_order(self, position: int) -> None:
        return None

    def write(self, steps: Steps, *operands: Operand) -> None:
        (g, x), groups, shape = operands, self.attrs["groups"], self.call.output.shape
        window, outputs = self.window(shape), shape[0] // groups
        g, x = with_channels_last(steps, g), padded(steps, x, window.padding)
        size, depth = math.prod(shape), math.prod(g.shape) // shape[0]
        # The split depends on sizes alone, so that the bits don't depend on the number of threads.
        parts = max(min(_GROUPS_WANTED // ceil_div(size, _TILE_AREA), depth // _SHORTEST_PART), 1)
        own = strides_in((*range(1, len(shape)), 0), shape)
        partial = steps.temporary((parts, *shape), (size, *own))
        taps = zip(window.size, _scaled(x.strides[2:], window.dilation), own[2:], strict=True)
        pixels = zip(g.shape[2:], _scaled(x.strides[2:], window.stride), g.strides[2:], strict=True)
        product = Product(
            rows=sorted([(shape[1], x.strides[1], own[1]), *taps], key=lambda axis: -axis[1]),
            inner=[(x.shape[0], x.strides[0], g.strides[0]), *pixels],
            columns=outputs,
            column_stride=1,
            batch=[(groups, shape[1] * x.strides[1], outputs, outputs, 0)],
            parts=parts,
            part_stride=size,
        )
        steps.multiply(product, Floats(self.dtype, False), (x.buffer, g.buffer), partial)
        result = Operand(steps.result, shape, contiguous_strides(shape), self.dtype)
        steps.copy(partial._replace(shape=shape, strides=own), result, parts=parts)


_ROUTINES: dict[Op, Any] = {
    convolution_ops.convolution: (Convolution, pooling.Depthwise),
    convolution_ops.convolution_input_gradient: (InputGradient, pooling.DepthwiseInputGradient),
    convolution_ops.convolution_weight_gradient: (WeightGradient, pooling.DepthwiseWeightGradient),
}


@implements("plan", "cpu", *_ROUTINES)
def _convolution(engine: Engine, call: Call) -> ImageRoutine | Graph | None:
    is_transposed = call.op is convolution_ops.convolution_input_gradient
    weight = (
        call.output if call.op is convolution_ops.convolution_weight_gradient else call.inputs[1]
    )
    (outputs, inputs, *size), groups = weight.shape, call.attrs["groups"]
    if len(size) >= RANK or (is_transposed and math.prod(call.attrs["stride"]) > _MOST_PHASES):
        return None
    is_depthwise = inputs == 1 and outputs == groups
    if is_depthwise and not pooling.suits_channels(groups, call.attrs["stride"]):
        return None
    return for_floats(_ROUTINES[call.op][is_depthwise], engine, call)
