"""The ways in which a thread of `few_rows` multiplies its chunks of `w` by `x`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.kernel import matrix_ir
from ingle.compiler.kernel.builder import Mask, Register
from ingle.compiler.kernel.halves import from_memory
from ingle.compiler.kernel.ir import Buffer
from ingle.compiler.kernel.templates.dense_rows import DenseChunk, DenseRows
from ingle.compiler.kernel.templates.packed_rows import OCTET, Chunk, PackedRows
from ingle.compiler.kernel.templates.tiles.unit import variables
from ingle.core.dtypes import DType, float32

Rows: TypeAlias = PackedRows | DenseRows
Chunks: TypeAlias = Sequence[Chunk | DenseChunk]

MOST_SCALED_LATE = 2
"""Tokens: see `_LateScaledSums`."""


class Shape(NamedTuple):
    """A group's part of the result, and how it is worked out."""

    tokens: int
    """Rows of `x`."""
    outputs: int
    """Rows of `w`: a multiple of 16."""
    sets: int
    in_flight: int
    """How many chunks of each row a thread loads at once."""
    on_tensor_cores: bool
    prefetched: int = 0
    """How many sixteenths of its weights a group asks for while earlier kernels still run."""

    @property
    def threads(self) -> int:
        return 32 * self.sets

    @property
    def joins_seats(self) -> bool:
        """Whether tensor cores add up what the four threads of a row have."""
        return self.on_tensor_cores and self.tokens > MOST_SCALED_LATE

    @property
    def parts(self) -> int:
        """How many threads have a part of each sum."""
        return self.sets * (1 if self.joins_seats else 4)


class Place(NamedTuple):
    """A thread's."""

    seat: Register
    """Among the four that share a row of `w`."""
    line: Register
    """Among the 8 rows that its set has at a time."""
    first_token: Register
    last_token: Register


class Sums:
    """By ordinary multiply-adds. A thread has every token, for each of its rows of `w`."""

    def __init__(self, x: Buffer, dtype: DType, matrix: Rows, shape: Shape, place: Place) -> None:
        self.x, self.dtype, self.matrix, self.shape = x, dtype, matrix, shape
        self.builder, self.seat, self.line = place.seat.builder, place.seat, place.line
        tokens = ((place.first_token + each).at_most(place.last_token) for each in self._tokens())
        self.starts = [token * self.matrix.length for token in tokens]
        zeros = [self.builder.constant(0, float32)] * (self.shape.outputs // 8 * self._per_row)
        self.totals = variables(zeros, 1)

    @property
    def _per_row(self) -> int:
        return self.shape.tokens

    def _tokens(self) -> list[Register]:
        """Those that the thread loads."""
        return [self.line.like(token) for token in range(self.shape.tokens)]

    def add(self, chunks: Chunks, mask: Mask) -> None:
        """A chunk of each of the thread's rows."""
        for octet in self.matrix.octets():
            weights, place = [each.octet(*octet) for each in chunks], chunks[0].first + octet[2]
            for token, start in enumerate(self.starts):
                raw = self.builder.load(self.x, start + place, mask, OCTET)
                values = from_memory(raw, self.dtype).split()
                for total, row in zip(self.totals[token :: self._per_row], weights, strict=True):
                    for weight, value in zip(row, values, strict=True):
                        total.set(weight.fma(value, total.get()))

    def cells(self) -> list[tuple[int, Register]]:
        """For each total, which of the thread's rows of `w` and which token it is for."""
        places = (divmod(i, self._per_row) for i in range(len(self.totals)))
        return [(row, self.seat.like(token)) for row, token in places]

    def _multiplied(
        self, sums: Register, upper: Sequence[Register], lower: Sequence[Register], right: Register
    ) -> Register:
        """An octet of two rows, on tensor cores. The weights are the left operand.

        Any order of the inner axis will do, if `x` has it too.
        """
        words = [word for both in zip(upper, lower, strict=True) for word in both]
        for half in range(2):
            left = self.builder.join(words[4 * half : 4 * half + 4])
            sums = matrix_ir.warp_product(sums, left, right.part(2 * half, 2), self.dtype)
        return sums


class _TensorCoreSums(Sums):
    """Each column of a product is a token."""

    @property
    def _per_row(self) -> int:
        return self.shape.tokens // 4

    def _tokens(self) -> list[Register]:
        return [self.line + first for first in range(0, self.shape.tokens, 8)]

    def add(self, chunks: Chunks, mask: Mask) -> None:
        starts = [(start + chunks[0].first) >> 1 for start in self.starts]
        for octet in self.matrix.octets():
            weights = [each.words(*octet, self.dtype) for each in chunks]
            rights = [self.builder.load(self.x, at + octet[2] // 2, mask, 4) for at in starts]
            totals = iter(zip(*[iter(self.totals)] * 4, strict=True))
            for pair in zip(weights[::2], weights[1::2], strict=True):
                for right, four in zip(rights, totals, strict=False):
                    sums = self.builder.join([each.get() for each in four])
                    sums = self._multiplied(sums, *pair, right)
                    for total, value in zip(four, sums.split(), strict=True):
                        total.set(value)

    def cells(self) -> list[tuple[int, Register]]:
        return [
            (pair + row, self.seat * 2 + (eight + column))
            for pair in range(0, self.shape.outputs // 8, 2)
            for eight in range(0, self.shape.tokens, 8)
            for row in range(2)
            for column in range(2)
        ]


class _LateScaledSums(Sums):
    """Tensor cores multiply the bare codes, and a block's sum is scaled once.

    The four threads of a row have different blocks. So each puts its part of `x` in the two columns
    whose sums it will get, and zeros in the others.
    """

    def _tokens(self) -> list[Register]:
        return [self.line & 1]

    def add(self, chunks: Any, mask: Mask) -> None:
        builder, first = self.builder, chunks[0]
        start = (self.starts[0] + first.first) >> 1
        is_own = (self.line >> 1).eq(self.seat) & ((self.line & 1) < self.shape.tokens)
        is_own = is_own & mask if mask else is_own
        zeros = builder.join([builder.constant(0, float32)] * 4)
        one = builder.constant(1, float32)
        ones = [matrix_ir.pack_word(one, one, self.dtype)] * 4
        octets = sorted(self.matrix.octets(), key=operator.itemgetter(2))
        for _, block in itertools.groupby(octets, lambda octet: first.block_of(octet[2])):
            sums, of_x = [zeros] * (len(chunks) // 2), zeros
            for octet in block:
                right = builder.load(self.x, start + octet[2] // 2, is_own, 4)
                codes = [each.code_words(*octet, self.dtype) for each in chunks]
                pairs = zip(sums, codes[::2], codes[1::2], strict=True)
                sums = [self._multiplied(*each, right) for each in pairs]
                if first.coding.form.is_asymmetric:
                    of_x = self._multiplied(of_x, ones, ones, right)
            for row, chunk in enumerate(chunks):
                factors = chunk.factors(octet[2])
                for token in range(self.shape.tokens):
                    total = self.totals[row * self.shape.tokens + token]
                    terms = sums[row // 2].part(row % 2 * 2 + token, 1), of_x.part(token, 1)
                    for factor, term in zip(factors, terms, strict=False):
                        total.set(factor.fma(term, total.get()))


def sums_for(shape: Shape) -> type[Sums]:
    if not shape.on_tensor_cores:
        return Sums
    return _TensorCoreSums if shape.joins_seats else _LateScaledSums
