"""Reads a quantized matrix on a GPU, a chunk of codes at a time. See `packed_matmul`'s layout."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import memory_dtype
from ingle.compiler.kernel.ir import Buffer
from ingle.compiler.kernel.matrix_ir import and_xor, pack_word, pick_bytes, word_fma
from ingle.compiler.kernel.templates.code_values import decoded, decoded_scales
from ingle.compiler.kernel.templates.tiles.unit import split_number
from ingle.core.dtypes import DType, bfloat16, float32, int8, int32, uint32
from ingle.functions.quantized import packing
from ingle.functions.quantized.coding import Coding
from ingle.functions.quantized.formats import SCALE_STORAGE

CHUNK_BYTES = 16
OCTET = 8
"""So many neighbours share a scale, and have their codes in two neighbouring words."""
_ONE, _128, _MINUS = 0x3F80, 0x4300, 0x8000
"""bfloat16's bits. From 128, its numbers are a whole one apart."""
_BOTH = 0x10001


class PackedRows(NamedTuple):
    coding: Coding
    has_global_scale: bool
    length: int

    @property
    def row_bytes(self) -> int:
        return self.length // self.coding.form.per_byte

    @property
    def run(self) -> int:
        return packing.run_bytes(self.row_bytes, self.coding.run, self.coding.form)

    @property
    def is_readable(self) -> bool:
        form = self.coding.form
        is_even = (
            self.length % max(CHUNK_BYTES * form.per_byte, 32 * (form.bits > form.low_bits)) == 0
        )
        has_runs = form.per_byte == 1 or self.run == OCTET or self.run % CHUNK_BYTES == 0
        return is_even and has_runs and self.coding.block[-1] % OCTET == 0

    @property
    def chunks(self) -> int:
        return self.row_bytes // CHUNK_BYTES

    def declare(self, builder: Builder) -> dict[str, Buffer]:
        coding = self.coding
        buffers = {name: builder.buffer(uint32) for name in coding.plane_names}
        stored = memory_dtype(SCALE_STORAGE[coding.scale_dtype])
        for name in coding.grids:
            buffers[name] = builder.buffer(int8 if f"super_{name}" in coding.grids else stored)
        if self.has_global_scale:
            buffers["global_scale"] = builder.buffer(float32)
        return buffers

    def row_lengths(self) -> dict[str, int]:
        """Of the parts that have a row for each of the matrix's, in their buffers' elements."""
        grids = {
            name: self.length // across
            for name, (down, across) in self.coding.grids.items()
            if down == 1
        }
        return {"codes": self.row_bytes // 4, **grids}

    def chunk(self, buffers: Mapping[str, Buffer], row: Register, number: Register) -> Chunk:
        return Chunk(self, buffers, row, number)

    def octets(self) -> list[tuple[int, int, int]]:
        """A chunk's: the first word, the field in each byte, and the first element's place."""
        per_byte = self.coding.form.per_byte
        run = CHUNK_BYTES if per_byte == 1 else self.run
        return [
            (byte // 4, field, byte // run * run * per_byte + field * run + byte % run)
            for field in range(per_byte)
            for byte in range(0, CHUNK_BYTES, OCTET)
        ]

    def first_element(self, chunk: Register) -> Register:
        per_byte, per_run = self.coding.form.per_byte, self.run // CHUNK_BYTES
        if per_byte == 1 or per_run <= 1:
            return chunk * (CHUNK_BYTES * per_byte)
        run, within = split_number(chunk, per_run)
        return run * (self.run * per_byte) + within * CHUNK_BYTES


class Chunk:
    """Its loads are apart from its decoding, so that later chunks' can be in flight meanwhile."""

    def __init__(
        self, matrix: PackedRows, buffers: Mapping[str, Buffer], row: Register, number: Register
    ) -> None:
        self.buffers, self.matrix, self.coding = buffers, matrix, matrix.coding
        self.row, self.number, self.first = row, number, self.matrix.first_element(number)
        self.loaded: dict[tuple[str, int], Register] = {}

    def load(self) -> dict[tuple[str, int], Register]:
        """What `loaded` must be set to."""
        load, buffers, length = self.row.builder.load, self.buffers, self.matrix.length
        row, high = self.row, self._high
        start = row * (self.matrix.row_bytes // 4) + self.number * 4
        found = {("codes", 0): load(buffers["codes"], start, lanes=4)}
        for _, _, place in self.matrix.octets():
            for name, (height, width) in self.coding.grids.items():
                if (key := self._key(name, place)) not in found:
                    across = split_number(self.first + key[1], width)[0]
                    down = split_number(row, height)[0]
                    found[key] = load(buffers[name], down * (length // width) + across)
            if high and (key := ("high_bits", place & -16)) not in found:
                word = split_number((self.first + key[1]) * high, 32)[0]
                found[key] = load(buffers["high_bits"], row * (length * high // 32) + word)
        return found

    @property
    def _high(self) -> int:
        return self.coding.form.bits - self.coding.form.low_bits

    def _key(self, name: str, place: int) -> tuple[str, int]:
        """Octets with the same key are sure to be in one block of that grid."""
        width, form = self.coding.grids[name][-1], self.coding.form
        is_a_run = form.per_byte > 1 and width == self.matrix.run * form.per_byte
        return name, place - place % (width if is_a_run else math.gcd(width, 16))

    def _factor(self, name: str, place: int) -> Register:
        own, form = self.loaded[self._key(name, place)], self.coding.scale_dtype
        if self.coding.super_block is not None:
            unit = self.loaded[self._key(f"super_{name}", place)]
            return decoded_scales(unit, form) * own.to(float32)
        value = decoded_scales(own, form)
        if self.matrix.has_global_scale:
            return value * self.row.builder.load(self.buffers["global_scale"], self.first.like(0))
        return value

    def octet(self, word: int, field: int, place: int) -> list[Register]:
        """Its elements, with the bits that dequantizing gives in float32."""
        values = [self._value(word, field, place, i) for i in range(OCTET)]
        scale, *offset = self.factors(place)
        return [value * scale + offset[0] if offset else value * scale for value in values]

    def block_of(self, place: int) -> list[tuple[str, int]]:
        """Octets for which this is equal have the same `factors`."""
        return [self._key(name, place) for name in self.coding.grids]

    def factors(self, place: int) -> list[Register]:
        """The scale, and then any offset."""
        names = ["scales", "offsets"] if self.coding.form.is_asymmetric else ["scales"]
        return [self._factor(name, place) for name in names]

    def words(self, word: int, field: int, place: int, dtype: DType) -> list[Register]:
        """An octet in a half type."""
        if self.coding.form.is_asymmetric or not self._decodes_in_pairs(dtype):
            return _packed(self.octet(word, field, place), dtype, saturates=True)
        # A code fits bfloat16 exactly, and a scale is split so that it does too.
        scale = self._factor("scales", place)
        upper = pack_word(scale, scale, dtype)
        rest = scale - (upper << 16).bitcast(float32)
        lower, zero = pack_word(rest, rest, dtype), upper.like(_MINUS * _BOTH)
        codes = self.code_words(word, field, place, dtype)
        return [word_fma(each, upper, word_fma(each, lower, zero)) for each in codes]

    def code_words(self, word: int, field: int, place: int, dtype: DType) -> list[Register]:
        """An octet before its `factors`, which either half type holds exactly."""
        if not self._decodes_in_pairs(dtype):
            return _packed([self._value(word, field, place, i) for i in range(OCTET)], dtype)
        form, found = self.coding.form, []
        sign = 0 if form.is_asymmetric else 2 ** (form.bits - 1)
        for i in range(OCTET // 2):
            bits = pick_bytes(self.loaded["codes", 0].part(word + i // 2, 1), 0x3120)
            moved = bits >> (i % 2 * 8 + field * form.bits)
            if form.bits < 8:
                biased = and_xor(moved, (2**form.bits - 1) * _BOTH, (_128 + sign) * _BOTH)
                bias = bits.like((_MINUS + _128 + sign) * _BOTH)
            else:  # There is room for seven bits. The sign's makes the bias 256 and not 128.
                biased = and_xor(moved, (sign - 1) * _BOTH, _128 * _BOTH)
                bias = and_xor(moved, sign * _BOTH, (_MINUS + _128) * _BOTH)
            found.append(word_fma(biased, bits.like(_ONE * _BOTH), bias))
        return found

    def _decodes_in_pairs(self, dtype: DType) -> bool:
        form = self.coding.form
        is_integer = not (form.table or form.mantissa_bits or self._high)
        return is_integer and dtype is bfloat16 and (form.bits < 8 or not form.is_asymmetric)

    def _value(self, word: int, field: int, place: int, i: int) -> Register:
        form, high = self.coding.form, self._high
        bits, at = self.loaded["codes", 0].part(word + i // 4, 1), i % 4 * 8 + field * form.low_bits
        if high:
            start = ((self.first + (place & -16)) * high & 31).unsigned()
            top = self.loaded["high_bits", place & -16] >> start >> (place % 16 + i) * high
            bits, at = (bits >> at) & (2**form.low_bits - 1) | top << form.low_bits, 0
        if form.table or form.mantissa_bits is not None:
            return decoded((bits >> at).bitcast(int32), form)
        # Under an exponent that gives its lowest bit a weight of 1, a code is a float already.
        bits, at = (bits >> 16, at - 16) if at >= 16 else (bits, at)
        sign = 0 if form.is_asymmetric else 2 ** (form.bits - 1)
        biased = and_xor(bits, (2**form.bits - 1) << at, (150 - at) << 23 | sign << at)
        return biased.bitcast(float32) - (2.0 ** (23 - at) + sign)


def _packed(values: Sequence[Register], dtype: DType, saturates: bool = False) -> list[Register]:
    pairs = zip(values[::2], values[1::2], strict=True)
    return [pack_word(*pair, dtype, saturates=saturates) for pair in pairs]
