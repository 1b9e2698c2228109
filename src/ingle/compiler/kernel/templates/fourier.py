"""Fourier transforms along the middle axis of `(outer, length, inner)`, by Stockham's algorithm.

A launch does one factor of the length, its radix; a length that fits shared memory is one factor.
A line is the elements that such a step mixes. A group takes several lines into shared memory, and
transforms them there in stages, whose radices fit registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import ceil_div, divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.butterflies import Complex, transform, unit_root
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import DType, int32

LARGEST_PRIME = 61
COALESCED_LINES = 8
_LARGEST_STAGE = 16


def prime_factors(number: int) -> list[int]:
    """Those up to `LARGEST_PRIME`, from the greatest."""
    found = []
    for factor in range(2, LARGEST_PRIME + 1):
        while number % factor == 0:
            found.append(factor)
            number //= factor
    return found[::-1]


def grouped(primes: Sequence[int], limit: int) -> list[int]:
    """The primes as few products of like size. Only a prime itself may exceed the limit."""
    for count in range(1, len(primes) + 1):
        products = [1] * count
        for prime in primes:
            products[products.index(min(products))] *= prime
        if all(each <= limit or each in primes for each in products):
            return products
    return [1]


def capacity(dtype: DType, target: Target) -> int:
    """How many elements a group takes at once."""
    room = target.shared_bytes // (2 * dtype.itemsize) * 2 // 3
    return min(THREADS * 4 * target.vector_bytes // dtype.itemsize, 1 << room.bit_length() - 1)


class Step(NamedTuple):
    dtype: DType
    index_dtype: DType
    radix: int
    is_first: bool
    reads_rows: bool
    writes_rows: bool
    """A line's elements are neighbours in memory. Otherwise neighbouring lines' elements are."""
    reads_real: bool = False
    writes_real: bool = False

    @property
    def is_by_rows(self) -> bool:
        return self.reads_rows and self.writes_rows

    def lines(self, target: Target) -> int:
        """For one group. It takes half its room if it can, so that more groups run at once."""
        room, least = capacity(self.dtype, target), 1 if self.is_by_rows else COALESCED_LINES
        most = min(max(room // 2 // self.radix, least), room // self.radix, THREADS)
        return most if self.is_by_rows else 1 << most.bit_length() - 1


class _Tile:
    def __init__(self, builder: Builder, step: Step) -> None:
        self._builder, self._step, self.lines = builder, step, step.lines(builder.target)
        self._pitch, self.x = step.radix | 1, builder.place("x", int32)
        size = self.lines * self._pitch
        self._parts = [builder.shared(step.dtype, size + size // 32) for _ in range(2)]

    def _position(self, line: Register, place: Register) -> Register:
        position = line * self._pitch + place
        return position + (position >> 5)  # Strides of a power of two would hit one bank.

    def get(self, line: Register, place: Register) -> Complex:
        position = self._position(line, place)
        return Complex(*(self._builder.load(part, position) for part in self._parts))

    def put(self, line: Register, place: Register, value: Complex, mask: Register) -> None:
        position = self._position(line, place)
        for part, number in zip(self._parts, value, strict=True):
            self._builder.store(part, position, number, mask)

    def shares(self, count: int, by_rows: bool = True) -> Iterator[tuple[Register, ...]]:
        """This thread's line and place among `count` for each line, and whether it exists."""
        total = self.lines * count
        for first in range(0, total, THREADS):
            own = self.x + first
            held = own.at_most(total - 1) if first + THREADS > total else own
            if by_rows:
                yield *divide(held, held.like(count)), own < total
            else:
                yield self.x & (self.lines - 1), held / self.lines, own < total

    def _twiddled(self, values: list[Complex], place: Register, steps: int) -> list[Complex]:
        """Value k times the root for `k * place`, as a product of those for k's bits."""
        roots: dict[int, Complex] = {}
        inverse = self._builder.constant(1 / steps, self._step.dtype)
        for k in range(1, len(values)):
            low = k & -k
            if k == low:
                roots[k] = unit_root(place * k, place.like(steps), inverse)
            else:
                roots[k] = roots[k - low].times(roots[low])
        return [values[0], *(values[k].times(root) for k, root in roots.items())]

    def stage(self, radix: int, done: int) -> None:
        """Join transforms of `done` elements into ones of `done * radix`."""
        count, found = self._step.radix // radix, []
        for line, place, exists in self.shares(count):
            values = [self.get(line, place + k * count) for k in range(radix)]
            within = divide(place, place.like(done))[1]
            values = self._twiddled(values, within, done * radix) if done > 1 else values
            found.append((line, (place - within) * radix + within, exists, transform(values)))
        self._builder.do("barrier")
        for line, first, exists, values in found:
            for k, value in enumerate(values):
                self.put(line, first + k * done, value, exists)
        self._builder.do("barrier")


class _Lines:
    """Declares the parameters: the lines in all, the length, the inner size, the product of the
    earlier radices, and the elements that the input and the result have along the axis.
    """

    def __init__(self, builder: Builder, step: Step) -> None:
        self._step, index = step, step.index_dtype
        self._count, self.length, self._inner, self.done, self.given, self.kept = (
            builder.parameter(index) for _ in range(6)
        )
        lines = step.lines(builder.target)
        self._first = builder.place("group", index) * lines
        self.stride = self.length / step.radix
        self._own = self._split(self._first + (builder.place("x", index) & (lines - 1)))
        """This thread's line, where neighbouring threads take neighbouring lines."""

    def _split(self, line: Register) -> tuple[Register, Register, Register, Register]:
        rest, column = divide(line, self._inner)
        outer, place = divide(rest, self.stride)
        return outer, place, column, divide(place, self.done)[1]

    def exists(self, line: Register) -> Register:
        return self._first + line.to(self._first.dtype) < self._count

    def source(self, line: Register, k: Register) -> tuple[Register, Register, Register]:
        """An input's position, whether that is its mirror image's, and its twiddle's step."""
        k = k.to(self.length.dtype)
        if self._step.reads_rows:
            zero = k.like(0)
            outer, place, column, within = self._first + line.to(k.dtype), k, zero, zero
        else:
            outer, first, column, within = self._own
            place = first + k * self.stride
        is_mirrored = place >= self.given
        position = outer * self.given + is_mirrored.select(self.length - place, place)
        return position * self._inner + column, is_mirrored, within * k

    def target(self, line: Register, k: Register) -> tuple[Register, Register]:
        """A result's position, and whether it is kept."""
        k = k.to(self.length.dtype)
        if self._step.writes_rows:
            pitch = self.kept.at_most(self._step.radix)
            return (self._first + line.to(k.dtype)) * pitch + k, k < pitch
        outer, first, column, within = self._own
        place = (first - within) * self._step.radix + within + k * self.done
        return (outer * self.kept + place) * self._inner + column, place < self.kept


def fourier_kernel(step: Step, target: Target) -> Kernel:
    """Buffers: the input's parts, then the result's. A real one has one.

    Parameters: as in `_Lines`, then -1 for the inverse or else 1. An input that is shorter than the
    length is half of a real signal's spectrum.
    """
    builder = Builder("fft", target)
    is_roomy = max(prime_factors(step.radix), default=1) > _LARGEST_STAGE  # It needs registers.
    builder.kernel.threads, builder.kernel.resident = THREADS, 2 if is_roomy else 3
    sources = [builder.buffer(step.dtype) for _ in range(1 if step.reads_real else 2)]
    results = [builder.buffer(step.dtype, True) for _ in range(1 if step.writes_real else 2)]
    tile, lines, sign = _Tile(builder, step), _Lines(builder, step), builder.parameter(step.dtype)
    steps = lines.done * step.radix
    inverse, loaded = 1 / steps.to(step.dtype), []
    for line, k, exists in tile.shares(step.radix, step.reads_rows):
        position, is_mirrored, twiddle = lines.source(line, k)
        real, *imag = (builder.load(each, position, lines.exists(line)) for each in sources)
        # The inverse is the conjugate of the conjugate's transform.
        value = Complex(real, imag[0] * is_mirrored.select(-sign, sign) if imag else real.like(0))
        loaded.append((line, k, exists, value, twiddle))
    for line, k, exists, value, twiddle in loaded:
        turned = value if step.is_first else value.times(unit_root(twiddle, steps, inverse))
        tile.put(line, k, turned, exists)
    builder.do("barrier")
    per_thread = max(ceil_div(tile.lines * step.radix, THREADS), 4)
    radices = grouped(prime_factors(step.radix), min(_LARGEST_STAGE, per_thread))
    for number, radix in enumerate(radices):
        tile.stage(radix, math.prod(radices[:number]))
    for line, k, exists in tile.shares(step.radix, step.writes_rows):
        (position, is_kept), (real, imaginary) = lines.target(line, k), tile.get(line, k)
        for result, part in zip(results, (real, imaginary * sign), strict=False):
            builder.store(result, position, part, exists & is_kept & lines.exists(line))
    return builder.kernel


def chirp_kernel(dtypes: tuple[DType, DType], target: Target) -> Kernel:
    """`exp(-πi k² / length)` for Bluestein. Buffers: its parts. Parameter: the length."""
    dtype, index = dtypes
    builder = Builder("chirp", target)
    parts, length = [builder.buffer(dtype, True) for _ in range(2)], builder.parameter(index)
    k, steps = builder.global_thread(THREADS, index), length * 2

    def reduced(number: Register) -> Register:
        return (number >= steps).select(number - steps, number)

    square = builder.variable(k.like(0))
    with builder.loop(1, k.like(index.bits)) as bit:  # One bit at a time, so nothing overflows.
        is_set = ((k >> (index.bits - 1 - bit)) & 1).ne(0)
        square.set(reduced(reduced(square.get() * 2) + is_set.select(k, 0)))
    root = unit_root(square.get(), steps, 1 / steps.to(dtype))
    for buffer, part in zip(parts, root, strict=True):
        builder.store(buffer, k, part, k < length)
    return builder.kernel
