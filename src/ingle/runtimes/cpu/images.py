"""What convolution and pooling share: images with their channels last, and phases of a stride."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.layout import Layout
from ingle.core.shapes import Shape, contiguous_strides, inverse_permutation, with_size
from ingle.engine.engine import Engine
from ingle.functions.precision import widened
from ingle.functions.shape.windows import SlidingWindow
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.runtimes.cpu.passes import CpuTemplate, Operand, Steps
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_CONFLICT, _SKEW = 64, 16
"""Pixels that are a multiple of so many elements apart crowd into a few of the cache's sets."""


def channels_last(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def strides_in(order: Sequence[int], shape: Shape) -> Shape:
    """Those of dense memory whose axes are in this order."""
    strides = contiguous_strides(tuple(shape[axis] for axis in order))
    return tuple(strides[axis] for axis in inverse_permutation(tuple(order)))


def image_strides(shape: Shape) -> Shape:
    return strides_in(channels_last(len(shape)), shape)


def dot(positions: Sequence[int], strides: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(positions, strides, strict=True))


class ImageRoutine(CpuTemplate):
    """Its first `images` operands have shape (batch, channels, ...). So has its result."""

    images = 1

    def window(self, weight: Shape) -> SlidingWindow:
        """A convolution's, for a weight of this shape."""
        return SlidingWindow(weight[2:], *(self.attrs[name] for name in SlidingWindow._fields[1:]))

    def accepts(self, position: int, layout: Layout) -> bool:
        if position >= self.images:
            return layout.is_contiguous
        axes = zip(layout.shape, layout.strides, strict=True)
        real = [stride for size, stride in axes if size > 1]
        return all(stride > 0 for stride in real) and (not real or 1 in real)

    def input_order(self, position: int) -> Shape | None:
        return channels_last(self.call.output.ndim) if position < self.images else None

    def output_order(self, position: int) -> Shape | None:
        return channels_last(self.call.output.ndim)


def for_floats(
    routine: type[ImageRoutine], engine: Engine, call: Call
) -> ImageRoutine | Graph | None:
    """The routine, or for a half type, the same call in float32."""

    def in_float32(*operands: Tensor) -> Tensor:
        return converted(apply(call.op, *map(widened, operands), **call.attrs), call.output.dtype)

    if (dtype := call.inputs[0].dtype).is_half:
        return trace(in_float32, *call.inputs)
    return routine(engine, call) if dtype.kind == "float" else None


def with_channels_last(steps: Steps, x: Operand, is_dense: bool = False) -> Operand:
    """`x`, or a copy in which each pixel's channels are neighbours."""
    dense = image_strides(x.shape)
    if all(
        x.shape[i] == 1 or x.strides[i] == dense[i] for i in range(len(dense)) if is_dense or i == 1
    ):
        return x
    copy = steps.temporary(x.shape, dense)
    steps.copy(x, copy)
    return copy


def padded(steps: Steps, x: Operand, margins: Shape) -> Operand:
    """`x` with so many zeros on both sides of each spatial axis, in its own order of axes."""
    if not any(margins):
        return x
    extents = (size + 2 * margin for size, margin in zip(x.shape[2:], margins, strict=True))
    shape = (*x.shape[:2], *extents)
    if x.shape[1] > 1 and x.strides[1] == 1:
        skew = _SKEW * (shape[1] % _CONFLICT == 0)
        frame = steps.temporary(shape, image_strides(with_size(shape, 1, shape[1] + skew)))
    else:
        frame = steps.temporary(shape, contiguous_strides(shape))
    for axis, margin in enumerate(margins, 2):
        if margin:
            gap = (shape[axis] - margin) * frame.strides[axis]
            edges = (2, *with_size(shape, axis, margin))
            steps.fill(frame._replace(shape=edges, strides=(gap, *frame.strides)))
    steps.copy(x, frame, dot(margins, frame.strides[2:]))
    return frame


class Phase(NamedTuple):
    """Along one axis, the elements of a transposed convolution that are a stride apart.

    Element `first + i * stride` gets tap `tap + j * tap_step` from the operand's element
    `source + i - j * source_step`, for `i < windows` and `j < taps`.
    """

    first: int
    windows: int
    tap: int
    taps: int
    tap_step: int
    source: int
    source_step: int

    def overhang(self, extent: int) -> int:
        """How far it reads past either end of an operand of this length."""
        before = (self.taps - 1) * self.source_step - self.source
        return max(before, self.source + self.windows - extent, 0) if self.taps else 0


def _phases_along(extent: int, size: int, stride: int, padding: int, gap: int) -> Iterator[Phase]:
    common = math.gcd(stride, gap)
    for first in range(min(stride, extent)):
        taps = [tap for tap in range(size) if (first + padding - tap * gap) % stride == 0]
        tap = taps[0] if taps else 0
        source = (first + padding - tap * gap) // stride
        count = len(range(first, extent, stride))
        yield Phase(first, count, tap, len(taps), stride // common, source, gap // common)


def phases(extents: Shape, window: SlidingWindow) -> list[tuple[Phase, ...]]:
    """Each is an ordinary convolution with some of the taps, so no product is with a gap's zero."""
    return list(itertools.product(*map(_phases_along, extents, *window)))
