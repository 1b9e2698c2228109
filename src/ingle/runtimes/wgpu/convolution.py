"""Convolution and its gradients as matmuls that gather their windows, which never reach memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.templates.matmul_operands import Digit, Form
from ingle.compiler.layout import Layout, layout_of
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.neural.convolution_ops import (
    convolution,
    convolution_input_gradient,
    convolution_weight_gradient,
)
from ingle.ir.op import Call
from ingle.runtimes.wgpu.matmul import Addressing, TiledProduct, by_strides

_FEWEST_CHANNELS = 4
"""Of a group. With fewer, as when it is depthwise, a tile would be mostly padding."""


class _Axis(NamedTuple):
    digit: Digit
    size: int
    stride: int
    step: int = 0


def _addressing(
    layout: Layout,
    batch: Sequence[_Axis],
    lines: Sequence[_Axis],
    inner: Sequence[_Axis],
    along_inner: bool,
    starts: Sequence[int] = (),
) -> Addressing:
    """`starts` are the coordinates of the image's first element."""
    by_line, along = (tuple(axis.digit for axis in axes) for axes in (lines, inner))
    form = Form(layout.dtype, along_inner, False, by_line, along, len(starts))
    numbers = [
        -sum(start * stride for start, stride in zip(starts, layout.strides[2:], strict=False))
    ]
    numbers += [number for axis in (*batch, *lines, *inner) for number in axis[1:]]
    for start, extent in zip(starts, layout.shape[2:], strict=False):
        numbers += [start, start + extent]
    return Addressing(form, numbers)


def _spatial(
    layout: Layout, sizes: Sequence[int], steps: Sequence[int], is_window: bool
) -> list[_Axis]:
    return [
        _Axis(Digit(size if is_window else None, axis), size, layout.strides[2 + axis] * step, step)
        for axis, (size, step) in enumerate(zip(sizes, steps, strict=True))
    ]


def _axis(layout: Layout, axis: int, size: int = 0, unit: int = 1) -> _Axis:
    return _Axis(Digit(), size or layout.shape[axis], layout.strides[axis] * unit)


_NONE = _Axis(Digit(), 1, 0)


class _Convolution(TiledProduct):
    """Each sample's and group's outputs are the weights times its windows."""

    def accepts(self, position: int, layout: Layout) -> bool:
        return position == 0 or layout.is_contiguous

    def extents(self) -> tuple[int, int, int, int]:
        (batch, outputs, *counts), groups = self.call.output.shape, self.call.attrs["groups"]
        inner = self.call.inputs[1].size // outputs
        return batch * groups, outputs // groups, math.prod(counts), inner

    def _windows(
        self, x: Layout, size: Sequence[int], direction: int, starts: Sequence[int]
    ) -> Addressing:
        attrs, channels = self.call.attrs, x.shape[1] // self.call.attrs["groups"]
        batch = _axis(x, 0), _axis(x, 1, attrs["groups"], channels)
        places = _spatial(x, self.call.output.shape[2:], attrs["stride"], is_window=False)
        taps = _spatial(x, size, [direction * each for each in attrs["dilation"]], is_window=True)
        return _addressing(x, batch, places, [_axis(x, 1, channels), *taps], False, starts)

    def operands(self, layouts: Sequence[Layout]) -> tuple[tuple[int, Addressing], ...]:
        (x, weight), (_, rows, _, inner, _) = layouts, self.sizes
        shape = x.shape[0], self.call.attrs["groups"], rows, inner
        matrices = layout_of(shape, (0, rows * inner, inner, 1), x.dtype, weight.aligned, True)
        windows = self._windows(x, weight.shape[2:], 1, self.call.attrs["padding"])
        return (1, by_strides(matrices, -1)), (0, windows)


class _InputGradient(_Convolution):
    """With no stride, it is a convolution whose windows run backward."""

    def operands(self, layouts: Sequence[Layout]) -> tuple[tuple[int, Addressing], ...]:
        (upstream, weight), groups = layouts, self.call.attrs["groups"]
        outputs, taps = weight.shape[0] // groups, math.prod(weight.shape[2:])
        batch = _NONE, _axis(weight, 0, groups, outputs)
        inner = _axis(weight, 0, outputs), _Axis(Digit(taps), taps, 1)
        starts = [-each for each in self.call.attrs["padding"]]
        matrices = _addressing(weight, batch, [_axis(weight, 1)], inner, True)
        return (1, matrices), (0, self._windows(upstream, weight.shape[2:], -1, starts))


class _WeightGradient(TiledProduct):
    """The inner axis is every position of every sample."""

    def accepts(self, position: int, layout: Layout) -> bool:
        return position == 1 or layout.is_contiguous

    def extents(self) -> tuple[int, int, int, int]:
        upstream, weight, groups = self.call.inputs[0], self.call.output, self.call.attrs["groups"]
        outputs = weight.shape[0]
        return groups, outputs // groups, weight.size // outputs, upstream.size // outputs

    def operands(self, layouts: Sequence[Layout]) -> tuple[tuple[int, Addressing], ...]:
        (upstream, x), attrs, (groups, rows, *_) = layouts, self.call.attrs, self.sizes
        channels, counts = self.call.output.shape[1], upstream.shape[2:]
        every = _axis(upstream, 0), _Axis(Digit(), math.prod(counts), 1)
        by_group = _NONE, _axis(upstream, 1, groups, rows)
        left = _addressing(upstream, by_group, [_axis(upstream, 1, rows)], every, True)
        taps = _axis(x, 1, channels), *_spatial(x, attrs["size"], attrs["dilation"], True)
        places = _axis(x, 0), *_spatial(x, counts, attrs["stride"], False)
        batch = _NONE, _axis(x, 1, groups, channels)
        return (0, left), (1, _addressing(x, batch, taps, places, True, attrs["padding"]))


_ROUTINES = {
    convolution: _Convolution,
    convolution_input_gradient: _InputGradient,
    convolution_weight_gradient: _WeightGradient,
}


@implements("plan", "wgpu", *_ROUTINES)
def _gathering(engine: Engine, call: Call) -> TiledProduct | None:
    is_strided = call.op is convolution_input_gradient and max(call.attrs["stride"]) > 1
    rows = call.output.shape[call.op is not convolution_weight_gradient] // call.attrs["groups"]
    if call.output.dtype not in engine.runtime.matmul_dtypes or is_strided:
        return None
    is_large = any(spec.size >= 2**30 for spec in (*call.inputs, call.output))
    if is_large or probably_less(rows, _FEWEST_CHANNELS):
        return None
    return _ROUTINES[call.op](engine.kernels, call)
