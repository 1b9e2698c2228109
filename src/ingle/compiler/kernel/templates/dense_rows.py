"""Reads a matrix of floats as `packed_rows` reads a quantized one. A chunk is one octet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory
from ingle.compiler.kernel.ir import Buffer
from ingle.compiler.kernel.templates.packed_rows import OCTET
from ingle.core.dtypes import DType, float32, uint16, uint32


class DenseRows(NamedTuple):
    dtype: DType
    length: int

    @property
    def is_readable(self) -> bool:
        return self.length % OCTET == 0

    @property
    def chunks(self) -> int:
        return self.length // OCTET

    def declare(self, builder: Builder) -> dict[str, Buffer]:
        return {"words": builder.buffer(uint32)}

    def row_lengths(self) -> dict[str, int]:
        return {"words": self.length * self.dtype.itemsize // 4}

    def chunk(self, buffers: Mapping[str, Buffer], row: Register, number: Register) -> DenseChunk:
        return DenseChunk(self, buffers["words"], row, number)

    def octets(self) -> list[tuple[int, int, int]]:
        return [(0, 0, 0)]


class DenseChunk:
    def __init__(self, matrix: DenseRows, buffer: Buffer, row: Register, number: Register) -> None:
        self.matrix, self.buffer, self.row, self.first = matrix, buffer, row, number * OCTET
        self.loaded: dict[tuple[str, int], Register] = {}

    def load(self) -> dict[tuple[str, int], Register]:
        per_word = 4 // self.matrix.dtype.itemsize
        start = (self.row * self.matrix.length + self.first) >> (per_word - 1)
        return {("words", 0): start.builder.load(self.buffer, start, lanes=OCTET // per_word)}

    def words(self, *_: object) -> list[Register]:
        return self.loaded["words", 0].split()

    def octet(self, *_: object) -> list[Register]:
        if not (dtype := self.matrix.dtype).is_half:
            return [word.bitcast(float32) for word in self.words()]
        halves = (half for word in self.words() for half in (word, word >> 16))
        return [from_memory(half.to(uint16), dtype) for half in halves]
