"""Fourier transforms along the middle axis of `(outer, length, inner)`, with a line in each lane.

The lines are transformed in place on the stack, by decimation in frequency. The length is a
parameter, so one kernel serves all whose prime factors are up to `LARGEST_PRIME`.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.butterflies import Complex, transform
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, parameters, transposed
from ingle.core.dtypes import DType, int32, int64

WRITTEN_OUT = 8, 4, 2, 3, 5
"""The radices whose butterflies are straight code."""
LARGEST_PRIME = 127


class Lines(NamedTuple):
    dtype: DType
    lanes: int
    are_rows: bool
    """`inner` is 1, so the lines are transposed in registers on their way in and out."""
    reads_real: bool
    writes_real: bool


def _root(roots: Buffer, number: Register) -> Complex:
    return Complex(*(number.builder.load(roots, number * 2 + part) for part in range(2)))


class _Tile:
    def __init__(self, builder: Builder, lines: Lines) -> None:
        self._builder, self._lanes = builder, lines.lanes
        # Rows arrive in whole squares, which may end past the length.
        size = builder.target.shared_bytes // lines.dtype.itemsize + 2 * lines.lanes**2
        self._spare = size // (2 * lines.lanes)
        """Where a prime's butterfly keeps its inputs."""
        self._values = builder.shared(lines.dtype, size + 2 * LARGEST_PRIME * lines.lanes)

    def _places(self, k: Register) -> list[Register]:
        return [(k * 2 + part) * self._lanes for part in range(2)]

    def get(self, k: Register) -> Complex:
        load = self._builder.load
        return Complex(*(load(self._values, at, lanes=self._lanes) for at in self._places(k)))

    def put(self, k: Register, value: Sequence[Register]) -> None:
        for at, part in zip(self._places(k), value, strict=True):
            self._builder.store(self._values, at, self._builder.spread(part, self._lanes))

    def stage(self, radix: int, span: Register, length: Register, roots: Buffer) -> None:
        """Split each transform of `span` elements into `radix` shorter ones."""
        builder, gap, step = self._builder, span / radix, length / span
        with builder.loop(0, length, span) as first, builder.loop(0, gap) as place:
            places = [first + place + gap * k for k in range(radix)]
            results = transform([*map(self.get, places)])
            self.put(places[0], results[0])
            for k in range(1, radix):
                self.put(places[k], results[k].times(_root(roots, place * step * k)))

    def prime_stage(self, radix: Register, span: Register, length: Register, roots: Buffer) -> None:
        """`stage` by the definition, with the frequencies k and -k sharing their sums."""
        builder, gap, step = self._builder, span / radix, length / span
        zero, turn = builder.constant(0, roots.dtype), length / radix
        with builder.loop(0, length, span) as first, builder.loop(0, gap) as place:
            with builder.loop(0, radix) as j:
                self.put(j + self._spare, self.get(first + place + gap * j))
            with builder.loop(0, radix / 2 + 1) as k:
                sums = [builder.variable(zero, self._lanes) for _ in range(4)]
                angle = builder.variable(k.like(0))
                with builder.loop(0, radix) as j:
                    pairs = itertools.product(self.get(j + self._spare), _root(roots, angle.get()))
                    for total, (part, factor) in zip(sums, pairs, strict=True):
                        total.set(part.fma(factor, total.get()))
                    following = angle.get() + k * turn
                    angle.set((following >= length).select(following - length, following))
                real_cos, real_sin, imag_cos, imag_sin = (total.get() for total in sums)
                own = Complex(real_cos - imag_sin, imag_cos + real_sin)
                mirrored = Complex(real_cos + imag_sin, imag_cos - real_sin)
                for at, value in (k.eq(0).select(0, radix - k), mirrored), (k, own):
                    self.put(first + place + gap * at, value.times(_root(roots, place * step * at)))


def fourier_kernel(lines: Lines, target: Target) -> Kernel:
    """Buffers: the input's parts, the roots of unity as pairs, each stage's radix, where each
    result ends up in the tile, and the result's parts. A real input or result has one part.

    Parameters: `outer`, the length, `inner`, the elements that the input and the result have along
    the axis, the stages, and -1 for the inverse or else 1. A short input is half a spectrum.
    """
    builder, (dtype, lanes, *_) = Builder("fft", target), lines
    sources = [builder.buffer(dtype) for _ in range(2 - lines.reads_real)]
    roots, radices, order = builder.buffer(dtype), builder.buffer(int32), builder.buffer(int32)
    results = [builder.buffer(dtype, True) for _ in range(2 - lines.writes_real)]
    outer, length, inner, given, kept, stages = parameters(builder, 6)
    sign, tile, group = (
        builder.parameter(dtype),
        _Tile(builder, lines),
        builder.place("group", int64),
    )

    def put(k: Register, real: Register, *imag: Register) -> None:
        # The inverse is the conjugate of the conjugate's transform.
        tile.put(k, (real, imag[0] * sign if imag else real.like(0)))

    def result(k: Register) -> Sequence[Register]:
        real, imag = tile.get(builder.load(order, k.at_most(length - 1)).to(int64))
        return (real, imag * sign)[: len(results)]

    if lines.are_rows:  # Spare lanes repeat the last row, and store the same values again.
        rows = [(group * lanes + lane).at_most(outer - 1) for lane in range(lanes)]
        with builder.loop(0, given, lanes) as at:
            for (mask,) in edge_masks(given - at, lanes):
                squares = [
                    transposed([builder.load(part, row * given + at, mask, lanes) for row in rows])
                    for part in sources
                ]
                for lane, value in enumerate(zip(*squares, strict=True)):
                    put(at + lane, *value)
    else:
        matrix, band = divide(group, (inner + (lanes - 1)) / lanes)
        for (mask,) in edge_masks(inner - band * lanes, lanes):
            with builder.loop(0, given) as k:
                at = (matrix * given + k) * inner + band * lanes
                put(k, *(builder.load(part, at, mask, lanes) for part in sources))
    with builder.loop(given, length) as place:
        real, imag = tile.get(length - place)
        tile.put(place, (real, -imag))
    span = builder.variable(length)
    with builder.loop(0, stages) as stage:
        radix = builder.load(radices, stage).to(int64)
        for each in WRITTEN_OUT:
            with builder.when(radix.eq(each)):
                tile.stage(each, span.get(), length, roots)
        with builder.when(functools.reduce(operator.and_, map(radix.ne, WRITTEN_OUT))):
            tile.prime_stage(radix, span.get(), length, roots)
        span.set(span.get() / radix)
    if lines.are_rows:
        with builder.loop(0, kept, lanes) as at:
            for (mask,) in edge_masks(kept - at, lanes):
                columns = zip(*(result(at + k) for k in range(lanes)), strict=True)
                for part, square in zip(results, columns, strict=True):
                    for row, values in zip(rows, transposed(square), strict=True):
                        builder.store(part, row * kept + at, values, mask)
    else:
        for (mask,) in edge_masks(inner - band * lanes, lanes):
            with builder.loop(0, kept) as k:
                for part, values in zip(results, result(k), strict=True):
                    builder.store(part, (matrix * kept + k) * inner + band * lanes, values, mask)
    return builder.kernel
