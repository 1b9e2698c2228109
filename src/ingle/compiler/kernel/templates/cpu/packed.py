"""Reads a quantized matrix a vector at a time, with the bits that dequantizing gives.

`packed_matmul`'s docstring has the layout in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.halves import memory_dtype, rounded
from ingle.compiler.kernel.target import LINE_BYTES
from ingle.compiler.kernel.templates.code_values import decoded, decoded_scales
from ingle.compiler.kernel.templates.cpu.dots import UNIT
from ingle.compiler.kernel.templates.cpu.panels import share_of, store_transposed
from ingle.compiler.kernel.templates.cpu.tiles import CHUNK, Chunk, Loader
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of
from ingle.core.dtypes import DType, float16, float32, int8, int32
from ingle.functions.quantized.coding import Coding
from ingle.functions.quantized.formats import SCALE_STORAGE

_MOST_BLOCKS = 256
"""Of a row, whose scales are decoded together."""
_MOST_IN_A_SUPER_BLOCK = 64
_BYTES_AHEAD = 2048


def _over(x: Register, divisor: int) -> Register:
    return (x.unsigned() / divisor).bitcast(x.dtype)


def _modulo(x: Register, divisor: int) -> Register:
    return (x.unsigned() % divisor).bitcast(x.dtype)


class PackedMatrix(NamedTuple):
    """A hook for `tiles`, and a right operand for `dots`."""

    coding: Coding
    run: int
    """In bytes, for codes that share them."""
    has_global_scale: bool
    dtype: DType
    is_transposed: bool
    is_ragged: bool
    """A row isn't made of whole vectors."""

    def is_readable(self, lanes: int, is_one_block: bool) -> bool:
        """Whether every vector of a row has its codes and its scales in the same pattern.

        `is_one_block` says that a row has a single scale.
        """
        block = self.coding.block[-1]
        if self.coding.run[-1] // block > _MOST_IN_A_SUPER_BLOCK:
            return False
        if self.is_ragged:
            return self.coding.form.bits == 8 and (lanes % block == 0 or is_one_block)
        return all(size % lanes == 0 or lanes % size == 0 for size in (block, self.run))

    @property
    def segment(self) -> int:
        return _MOST_BLOCKS * self.coding.block[-1]

    def reader(self, builder: Builder, slots: int) -> Decoder:
        return Decoder(builder, self, slots, UNIT)

    def loader(self, builder: Builder) -> Loader:
        return (_Columns if self.is_transposed else _Rows)(builder, self)


class Decoder:
    """Declares the parts' buffers. Each of its slots holds the scales of a stretch of one row."""

    def __init__(self, builder: Builder, matrix: PackedMatrix, slots: int, step: int = 1) -> None:
        """`step` elements of a row are read in a straight line of code."""
        self.builder, self.matrix, self.coding = builder, matrix, matrix.coding
        self.form, self.lanes = self.coding.form, lanes_of(float32, builder.target)
        stored, grids = memory_dtype(SCALE_STORAGE[self.coding.scale_dtype]), self.coding.grids
        planes = zip(self.coding.plane_names, (int8, int32), strict=False)
        self.parts = {name: builder.buffer(dtype) for name, dtype in planes}
        for name in grids:
            self.parts[name] = builder.buffer(int8 if f"super_{name}" in grids else stored)
        if matrix.has_global_scale:
            self.parts["global_scale"] = builder.buffer(float32)
        self.block, self.super_block = self.coding.block[-1], self.coding.run[-1]
        self.shares_tables = math.gcd(step, self.block) > self.lanes
        self.ratio = self.super_block // self.block
        self.pitch = _MOST_BLOCKS + 2 * self.ratio + self.lanes
        names = [name for name in ("scales", "offsets") if name in grids]
        self.factors = {name: builder.shared(float32, slots * self.pitch) for name in names}

    def _grid_row(self, name: str, row: Register, length: Register) -> Register:
        height, width = self.coding.grids[name]
        return _over(row, height) * _over(length, width)

    def prepare(
        self, slot: Register, row: Register, length: Register, start: Register, stop: Register
    ) -> None:
        """Decode the scales and offsets of a row's elements in a range of at most a segment."""
        builder, first = self.builder, _over(start, self.super_block)
        count = _over(stop - 1, self.super_block) + 1 - first
        for name, factors in self.factors.items():
            own = self._grid_row(name, row, length) + first * self.ratio
            if self.coding.super_block is None:
                with builder.loop(0, count, self.lanes) as at:
                    for (mask,) in edge_masks(count - at, self.lanes):
                        value = self._scales(name, own + at, mask, self.lanes)
                        builder.store(factors, slot * self.pitch + at, value)
                continue
            units = self._grid_row(f"super_{name}", row, length) + first
            lanes = math.gcd(self.ratio, self.lanes)
            with builder.loop(0, count) as outer:
                unit = self._scales(f"super_{name}", units + outer, None, 1)
                for inner in range(0, self.ratio, lanes):
                    at = outer * self.ratio + inner
                    multiples = self._load_ahead(name, own + at, None, lanes).to(float32)
                    builder.store(factors, slot * self.pitch + at, unit * multiples)

    def _load_ahead(self, name: str, position: Register, mask: Mask, lanes: int) -> Register:
        """The small parts are read too seldom for the hardware to fetch them in time."""
        part = self.parts[name]
        self.builder.prefetch(part, position + _BYTES_AHEAD // part.dtype.itemsize)
        return self.builder.load(part, position, mask, lanes)

    def _scales(self, name: str, position: Register, mask: Mask, lanes: int) -> Register:
        stored = self._load_ahead(name, position, mask, lanes)
        value = decoded_scales(stored, self.coding.scale_dtype)
        if self.matrix.has_global_scale:
            return value * self.builder.load(self.parts["global_scale"], position.like(0))
        return value

    def vector(
        self,
        slot: Register,
        row: Register,
        length: Register,
        start: Register,
        at: Register,
        mask: Mask,
    ) -> Register:
        """A row's elements from `at`, in the range from `start` that was prepared."""
        builder, lanes = self.builder, self.lanes
        codes = self._codes(row, length, at, mask if self.matrix.is_ragged else None)
        index = (
            slot * self.pitch - _over(start, self.super_block) * self.ratio + _over(at, self.block)
        )
        count = max(lanes // self.block, 1) if lanes % self.block == 0 else 1
        factors = [builder.load(each, index, lanes=count) for each in self.factors.values()]
        if count > 1:
            factors = [each.pick(lane // self.block for lane in range(lanes)) for each in factors]
        if self.form.bits > 4 or not builder.target.mask_registers:
            return self._scaled(decoded(codes, self.form), *factors)
        table = decoded(builder.ramp(int32, lanes), self.form)
        if not self.shares_tables:
            return self._scaled(builder.emit("lookup", float32, table, codes), *factors)
        # Work out the block's 16 possible elements once, and let the codes pick among them.
        return builder.emit("lookup", float32, self._scaled(table, *factors), codes)

    def _scaled(
        self, values: Register, scale: Register, offset: Register | None = None
    ) -> Register:
        values = values * scale if offset is None else values * scale + offset
        if self.matrix.dtype is float16:
            clipped = values.at_least(-65504.0).at_most(65504.0)
            values = (values.math("fabs") < 2.0**17).select(clipped, values)
        return rounded(values, self.matrix.dtype)

    def _codes(self, row: Register, length: Register, at: Register, mask: Mask) -> Register:
        """In the low bits of int32, below bits that mean nothing."""
        builder, form, lanes, run = self.builder, self.form, self.lanes, self.matrix.run
        first = self.position(row, length, at)
        if form.per_byte == 1:
            return builder.load(self.parts["codes"], first, mask, lanes).to(int32)
        places = [lane // (run * form.per_byte) * run + lane % run for lane in range(lanes)]
        loaded = builder.load(self.parts["codes"], first, lanes=places[-1] + 1)
        loaded = loaded.pick(places) if loaded.lanes > 1 else builder.spread(loaded, lanes)
        lane = builder.ramp(int32, lanes)
        field = _modulo(_over(at, run), form.per_byte).to(int32)
        if run < lanes:
            field = field + _modulo(_over(lane, run), form.per_byte)
        # Given a constant, LLVM would shift the bytes, and then widen each field by itself.
        bits = (length >> 62).to(int32) + form.low_bits
        codes = loaded.unsigned().to(int32) >> (field * bits)
        if not (high := form.bits - form.low_bits):
            return codes
        words = row * _over(length * high + 31, 32) + _over(at * high, 32)
        word = builder.load(self.parts["high_bits"], words)
        top = word >> (_modulo(at * high, 32).to(int32) + lane * high)
        return (codes & ((1 << form.low_bits) - 1)) | (top << form.low_bits)

    def position(self, row: Register, length: Register, at: Register) -> Register:
        """The byte that has an element's low bits."""
        per_byte, run = self.form.per_byte, self.matrix.run
        within = at if per_byte == 1 else _over(at, run * per_byte) * run + _modulo(at, run)
        return row * _over(length, per_byte) + within

    def prefetch(self, element: Register, count: int) -> None:
        """The codes of `count` elements, from a position in the whole matrix."""
        first = _over(element, self.form.per_byte)
        for byte in range(0, count // self.form.per_byte or 1, LINE_BYTES):
            self.builder.prefetch(self.parts["codes"], first + byte)
        if high := self.form.bits - self.form.low_bits:
            self.builder.prefetch(self.parts["high_bits"], _over(element * high, 32))


class _Rows:
    def __init__(
        self, builder: Builder, matrix: PackedMatrix, slots: int = 1, step: int = 1
    ) -> None:
        self.builder, self.decoder = builder, Decoder(builder, matrix, slots, step)
        self.lanes, self.is_ragged = self.decoder.lanes, matrix.is_ragged

    def masks(self, count: Register) -> Iterator[Sequence[Mask]]:
        return edge_masks(count, self.lanes) if self.is_ragged else iter([[None]])

    def load(self, chunk: Chunk) -> None:
        builder, start = self.builder, chunk.column
        stop, slot = (start + chunk.width).at_most(chunk.columns), start.like(0)
        with builder.loop(0, chunk.height) as k:
            row = slot, chunk.first + k, chunk.columns, start
            self.decoder.prepare(*row, stop)
            with builder.loop(0, start.like(chunk.width), self.lanes) as across:
                at = (start + across).at_most((stop - 1) & -self.lanes)
                for (mask,) in self.masks(stop - at):
                    value = self.decoder.vector(*row, at, mask)
                    builder.store(chunk.stage, k * chunk.width + across, value)

    def prefetch(self, chunk: Chunk, row: Register, rows: Register, step: int) -> None:
        with self.builder.loop(*share_of(CHUNK, row, rows, step)) as k:
            element = (chunk.first + CHUNK + k) * chunk.columns + chunk.column
            self.decoder.prefetch(element, chunk.width)


class _Columns(_Rows):
    def __init__(self, builder: Builder, matrix: PackedMatrix) -> None:
        lanes = lanes_of(float32, builder.target)
        self.step = max(math.gcd(UNIT, matrix.coding.block[-1]), lanes)
        super().__init__(builder, matrix, lanes, self.step)

    def load(self, chunk: Chunk) -> None:
        builder, lanes, start = self.builder, self.lanes, chunk.first
        square = builder.shared(float32, lanes * CHUNK)
        stop = start + chunk.height
        steps = _over(start, self.step), _over(stop + (self.step - 1), self.step)
        with builder.loop(0, start.like(chunk.width), lanes) as across:
            with builder.loop(0, start.like(lanes)) as slot:
                row = (chunk.column + across + slot).at_most(chunk.columns - 1)
                self.decoder.prepare(slot, row, chunk.depth, start, stop)
            with builder.loop(0, start.like(lanes)) as slot, builder.loop(*steps) as number:
                row = (chunk.column + across + slot).at_most(chunk.columns - 1)
                places = [number * self.step + offset for offset in range(0, self.step, lanes)]
                for (mask,) in self.masks(stop - places[0]):
                    values = [
                        self.decoder.vector(slot, row, chunk.depth, start, at, mask)
                        for at in places
                    ]
                    for at, value in zip(places, values, strict=True):
                        builder.store(square, slot * CHUNK + at - start, value)
            with builder.loop(0, chunk.height, lanes) as k:
                columns = [builder.load(square, k + i * CHUNK, lanes=lanes) for i in range(lanes)]
                store_transposed(chunk, columns, k, across)

    def prefetch(self, chunk: Chunk, row: Register, rows: Register, step: int) -> None:
        with self.builder.loop(*share_of(chunk.width, row, rows, step)) as column:
            element = (chunk.column + column) * chunk.depth + chunk.first + CHUNK
            self.decoder.prefetch(element, CHUNK)
