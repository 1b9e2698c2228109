"""Sliding windows that don't mix channels: pooling, depthwise convolution, and their gradients.

Channels are innermost and vectors run along them, so a tap in the padding is a scalar test.
`Windows.numbers` are the parameters of all three kernels, after any epilogue's.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.elementwise import maximum
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import LINE_BYTES, Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of, parameters
from ingle.core.dtypes import DType, int64

PIXELS = 4
"""Neighbouring windows that share the loads of a weight."""
_AHEAD = 16
SEGMENT = 256
"""The most windows that a group takes along the last axis."""


class Slide(NamedTuple):
    """Along one axis, tap `t` of window `i` is at `origin + i * step + t * gap` of the image."""

    windows: Any
    taps: Any
    extent: Any
    origin: Any
    step: Any
    gap: Any
    window_stride: Any
    """In whatever has a value for each window."""
    tap_stride: Any
    image_stride: Any


class Windows(NamedTuple):
    channels: Any
    samples: Any
    window_stride: Any
    image_stride: Any
    """From one sample to the next."""
    window_start: Any
    tap_start: Any
    parts: Any
    axes: Sequence[Slide]

    @property
    def rows(self) -> Any:
        """How many lines of windows there are along the last axis."""
        return math.prod([axis.windows for axis in self.axes[:-1]], start=self.samples)


class Sliding(NamedTuple):
    combine: Literal["max", "sum", "weighted"]
    dtype: DType
    rank: int
    vectors: int
    epilogue: Epilogue = ()


class _Writer:
    def __init__(self, builder: Builder, sliding: Sliding) -> None:
        self.builder, self.lanes = builder, lanes_of(sliding.dtype, builder.target)
        self.vectors, self.width = sliding.vectors, sliding.vectors * self.lanes
        numbers = parameters(builder, len(Windows._fields) - 1)
        axes = [Slide(*parameters(builder, len(Slide._fields))) for _ in range(sliding.rank)]
        self.windows = Windows(*numbers, axes)  # type: ignore[call-arg, arg-type]
        self.group = builder.place("group", int64)

    def row(self, number: Register) -> tuple[Register, list[Register], Register]:
        """A row's sample's offset in the image, its outer coordinates and its windows' offset."""
        windows, at = self.windows, list[Register]()
        start = windows.window_start
        for axis in reversed(windows.axes[:-1]):
            number, position = divide(number, axis.windows)
            at.insert(0, position)
            start = start + position * axis.window_stride
        return number * windows.image_stride, at, start + number * windows.window_stride

    @contextlib.contextmanager
    def inside(self, axis: Slide, window: Register, tap: Register) -> Iterator[Register]:
        """A block for a tap that isn't in the padding, and its offset in the image."""
        position = axis.origin + window * axis.step + tap * axis.gap
        with self.builder.when(position.unsigned() < axis.extent.unsigned()):
            yield position * axis.image_stride

    @contextlib.contextmanager
    def taps(self, image: Register, at: Sequence[Register]) -> Iterator[tuple[Register, Register]]:
        """Loop over a window's taps on the first axes: their offsets in the image and weight."""
        weight = self.windows.tap_start
        with contextlib.ExitStack() as blocks:
            for axis, window in zip(self.windows.axes, at, strict=False):
                tap = blocks.enter_context(self.builder.loop(0, axis.taps))
                image = image + blocks.enter_context(self.inside(axis, window, tap))
                weight = weight + tap * axis.tap_stride
            yield image, weight

    def ahead(self, at: Sequence[Register], first: Register) -> tuple[Register, Register]:
        """Where to prefetch in a sample at window `first` of a row, and how many pixels a window.

        The hardware doesn't follow a walk over taps, so this goes in order over the pixels that
        the next row is the first to read.
        """
        *outer, last = self.windows.axes
        pixels = last.step * outer[-1].step if outer else last.step
        start = (first if outer else first + _AHEAD) * pixels * last.image_stride
        for axis, window in zip(outer, at, strict=True):
            reach = axis.origin + window * axis.step + ((axis.taps - 1) * axis.gap).at_least(0)
            start = start + (reach + int(axis is outer[-1])) * axis.image_stride
        return start, pixels

    def prefetch(self, buffer: Buffer, start: Register, count: Register) -> None:
        with self.builder.loop(start, start + count, LINE_BYTES // buffer.dtype.itemsize) as at:
            self.builder.prefetch(buffer, at)

    def masks(self, channel: Register) -> Iterator[Sequence[Mask]]:
        return edge_masks(self.windows.channels - channel, self.lanes, self.vectors)

    def load(self, buffer: Buffer, start: Register, masks: Sequence[Mask]) -> list[Register]:
        lanes = self.lanes
        return [self.builder.load(buffer, start + i * lanes, m, lanes) for i, m in enumerate(masks)]

    def store(
        self, buffer: Buffer, start: Register, values: Sequence[Register], masks: Sequence[Mask]
    ) -> None:
        for i, (value, mask) in enumerate(zip(values, masks, strict=True)):
            self.builder.store(buffer, start + i * self.lanes, value, mask)

    def add(
        self, buffer: Buffer, start: Register, values: Sequence[Register], masks: Sequence[Mask]
    ) -> None:
        pairs = zip(self.load(buffer, start, masks), values, strict=True)
        self.store(buffer, start, [old + new for old, new in pairs], masks)

    def zeros(self, dtype: DType) -> list[Register]:
        return [self.builder.spread(self.builder.constant(0, dtype), self.lanes)] * self.vectors


def reduce_windows(sliding: Sliding, target: Target) -> Kernel:
    """Buffers: the image, any weight, then the epilogue's. A group takes a segment of a row."""
    builder, dtype = Builder("reduce_windows", target), sliding.dtype
    image = builder.buffer(dtype)
    weight = builder.buffer(dtype) if sliding.combine == "weighted" else None
    epilogue, writer = EpilogueWriter(builder, sliding.epilogue), _Writer(builder, sliding)
    windows, last, lanes, width = (
        writer.windows,
        writer.windows.axes[-1],
        writer.lanes,
        writer.width,
    )
    tile = builder.shared(dtype, PIXELS * width)
    row, segment = divide(writer.group, windows.parts)
    sample, at, result = writer.row(row)
    end = ((segment + 1) * SEGMENT).at_most(last.windows)
    start = builder.constant(-math.inf if sliding.combine == "max" else 0, dtype)

    def reduce(first: Register, channel: Register, masks: Sequence[Mask]) -> None:
        totals = [[builder.variable(start, lanes) for _ in masks] for _ in range(PIXELS)]
        with writer.taps(sample + channel, at) as (line, taps), builder.loop(0, last.taps) as tap:
            if weight:
                factors = writer.load(weight, taps + tap * last.tap_stride + channel, masks)
            for pixel, own in enumerate(totals):
                with writer.inside(last, first + pixel, tap) as offset:
                    for i, value in enumerate(writer.load(image, line + offset, masks)):
                        old = own[i].get()
                        if weight:
                            own[i].set(value.fma(factors[i], old))
                        else:
                            own[i].set(
                                maximum(old, value) if sliding.combine == "max" else old + value
                            )
        for i, total in enumerate(total for own in totals for total in own):
            builder.store(tile, first.like(i * lanes), total.get())

    with (
        builder.loop(segment * SEGMENT, end, PIXELS) as first,
        builder.loop(0, windows.channels, width) as channel,
    ):
        ahead, pixels = writer.ahead(at, first)
        pixels = pixels * PIXELS
        writer.prefetch(image, sample + ahead + channel * pixels, pixels * width)
        for masks in writer.masks(channel):
            reduce(first, channel, masks)
        with builder.loop(channel, (channel + width).at_most(windows.channels), lanes) as column:
            for (mask,) in edge_masks(windows.channels - column, lanes):
                with builder.loop(0, (end - first).at_most(PIXELS)) as pixel:
                    value = builder.load(tile, pixel * width + column - channel, lanes=lanes)
                    position = result + (first + pixel) * last.window_stride + column
                    epilogue.prefetch(position + _AHEAD * last.window_stride)
                    epilogue.store(value, position, column, mask)
    return builder.kernel


def spread_windows(sliding: Sliding, target: Target) -> Kernel:
    """Pooling's gradient: each window's value is added to all its taps, or to its first peak.

    Buffers: the values; for "max", the image and the peaks; then the result. All are dense. A group
    takes some channels of a sample, and clears each slab of the result just before it is needed.
    """
    builder, dtype = Builder("spread_windows", target), sliding.dtype
    values, *sources = (builder.buffer(dtype) for _ in range(3 if sliding.combine == "max" else 1))
    result, writer = builder.buffer(dtype, writable=True), _Writer(builder, sliding)
    windows, outer = writer.windows, writer.windows.axes[0]
    sample, part = divide(writer.group, windows.parts)
    channel = part * writer.width
    image = sample * windows.image_stride + channel

    rows = windows.axes[-2:][0]  # It prefetches for the next row of windows, or along the only one.
    ahead = rows.step * rows.image_stride * (1 if sliding.rank > 1 else _AHEAD)

    def spread(at: Sequence[Register], window: Register, masks: Sequence[Mask]) -> None:
        shares = [builder.variable(x, x.lanes) for x in writer.load(values, window, masks)]
        peaks = writer.load(sources[1], window, masks) if sources else []
        with writer.taps(image, at) as (position, _):
            terms = [share.get() for share in shares]
            for i, seen in enumerate(writer.load(sources[0], position, masks) if sources else ()):
                wins = seen.eq(peaks[i]) | seen.ne(seen)
                shares[i].set(wins.select(0, terms[i]))
                terms[i] = wins.select(terms[i], 0)
            writer.add(result, position, terms, masks)
            for buffer, i in itertools.product((*sources[:1], result), range(len(masks))):
                builder.prefetch(buffer, position + ahead + i * writer.lanes)

    for masks in writer.masks(channel):
        cleared = builder.variable(channel.like(0))
        with builder.loop(0, outer.windows) as first, contextlib.ExitStack() as blocks:
            reach = outer.origin + first * outer.step + (outer.taps - 1) * outer.gap + 1
            reach = (first + 1 < outer.windows).select(reach.at_most(outer.extent), outer.extent)
            stop = reach * outer.image_stride
            with builder.loop(cleared.get(), stop, windows.channels) as pixel:
                writer.store(result, image + pixel, writer.zeros(dtype), masks)
            cleared.set(stop)
            at = [
                first,
                *(blocks.enter_context(builder.loop(0, a.windows)) for a in windows.axes[1:]),
            ]
            window = sample * windows.window_stride + channel
            for position, axis in zip(at, windows.axes, strict=True):
                window = window + position * axis.window_stride
            spread(at, window, masks)
    return builder.kernel


def correlate_windows(sliding: Sliding, target: Target) -> Kernel:
    """A depthwise weight's gradient: each tap's sum, over the windows, of its value times theirs.

    Buffers: the windows' values, the image, and a dense `(parts, *taps, channels)` result. A group
    takes some channels of a part of the rows' segments.
    """
    builder, dtype = Builder("correlate_windows", target), sliding.dtype
    values, image = builder.buffer(dtype), builder.buffer(dtype)
    result, writer = builder.buffer(dtype, writable=True), _Writer(builder, sliding)
    windows, outer, last = writer.windows, writer.windows.axes[0], writer.windows.axes[-1]
    chunks = (windows.channels + (writer.width - 1)) / writer.width
    part, chunk = divide(writer.group, chunks)
    channel, size = chunk * writer.width, outer.taps * outer.tap_stride
    own = part * size + channel

    def add_segment(row: Register, first: Register, masks: Sequence[Mask]) -> None:
        (sample, at, start), end = writer.row(row), (first + SEGMENT).at_most(last.windows)
        with writer.taps(sample + channel, at) as (line, taps), builder.loop(0, last.taps) as tap:
            totals = [builder.variable(zero, zero.lanes) for zero in writer.zeros(dtype)]
            with builder.loop(first, end) as i, writer.inside(last, i, tap) as offset:
                factors = writer.load(values, start + i * last.window_stride + channel, masks)
                seen = writer.load(image, line + offset, masks)
                for total, a, b in zip(totals, factors, seen, strict=True):
                    total.set(a.fma(b, total.get()))
            sums = [total.get() for total in totals]
            writer.add(result, own + taps + tap * last.tap_stride, sums, masks)

    segments = (last.windows + (SEGMENT - 1)) / SEGMENT
    bounds = [each * (windows.rows * segments) / windows.parts for each in (part, part + 1)]
    for masks in writer.masks(channel):
        with builder.loop(0, size, windows.channels) as tap:
            writer.store(result, own + tap, writer.zeros(dtype), masks)
        with builder.loop(bounds[0], bounds[1]) as number:
            row, segment = divide(number, segments)
            add_segment(row, segment * SEGMENT, masks)
    return builder.kernel
