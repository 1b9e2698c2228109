"""`x @ w.mT` on a GPU, for few rows of `x`: each weight is read once, straight to registers.

Four threads share a row of `w`, and a set of 32 has 8 rows at a time, as tensor cores want them. A
group's sets take turns along the rows, and add up their sums through shared memory.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ingle.compiler.kernel import matrix_ir
from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter, no_epilogue
from ingle.compiler.kernel.halves import from_memory, memory_dtype
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.matrix_ir import FETCH_BYTES
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.dense_rows import DenseChunk, DenseRows
from ingle.compiler.kernel.templates.packed_rows import OCTET, Chunk, PackedRows
from ingle.compiler.kernel.templates.tiles.unit import split_number, variables
from ingle.core.dtypes import DType, float32, int32, uint32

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


class Product(NamedTuple):
    dtype: DType
    matrices: tuple[Rows, ...]
    """Each multiplies the same `x`."""
    shape: Shape
    epilogue: Epilogue | None
    """If set, it makes one result from those of one matrix, or of two alike, such as a gate's."""


class _Sums:
    """By ordinary multiply-adds. A thread has every token, for each of its rows of `w`."""

    def __init__(self, group: _Group, x: Buffer) -> None:
        self.x, self.builder, self.shape = x, group.builder, group.shape
        self.dtype, self.matrix, self.seat = group.product.dtype, group.team[0][0], group.seat
        self.line = group.line
        tokens = ((group.first_token + each).at_most(group.tokens - 1) for each in self._tokens())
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


class _TensorCoreSums(_Sums):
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


class _LateScaledSums(_Sums):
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
        ones = [matrix_ir.pack_word(*[builder.constant(1, float32)] * 2, self.dtype)] * 4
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


def few_rows_kernel(product: Product, target: Target) -> Kernel:
    """Buffers: `x`, each matrix's parts, any epilogue's, and the results.

    Parameters: any epilogue's, the height of `x`, and the width of each result.
    """
    builder, (dtype, matrices, shape, epilogue) = Builder("few_rows", target), product
    builder.kernel.threads = shape.threads
    x = builder.buffer(uint32 if shape.on_tensor_cores else memory_dtype(dtype))
    weights = [(matrix, matrix.declare(builder)) for matrix in matrices]
    teams = [weights] if epilogue else [[each] for each in weights]
    writers = [EpilogueWriter(builder, epilogue or no_epilogue(dtype)) for _ in teams]
    tokens, *heights = (builder.parameter(int32) for _ in range(len(teams) + 1))
    shared = builder.shared(float32, shape.parts * shape.tokens * (shape.outputs + 1))
    block, token = divide(
        builder.place("group", int32), (tokens + (shape.tokens - 1)) / shape.tokens
    )
    for team, writer, height in zip(teams, writers, heights, strict=True):
        each = shape.outputs // len(team)
        blocks = split_number(height + (each - 1), each)[0]
        with builder.when((block >= 0) & (block < blocks)):
            group = _Group(product, team, (token * shape.tokens, block * each), (tokens, height))
            if shape.prefetched:
                group.start_early()
            group.store(group.multiply(x), shared, writer)
        block = block - blocks
    return builder.kernel


class _Group:
    """It has the same rows of each matrix of its `team`, one matrix after the other."""

    def __init__(
        self,
        product: Product,
        team: Sequence[tuple[Rows, Mapping[str, Buffer]]],
        corner: Sequence[Register],
        sizes: Sequence[Register],
    ) -> None:
        self.product, self.shape, self.builder = product, product.shape, corner[0].builder
        self.team, self.rows = team, product.shape.outputs // len(team)
        (self.first_token, self.top), (self.tokens, self.height) = corner, sizes
        self.thread = self.builder.place("x", int32) & 1023
        self.seat, self.line, self.set = self.thread & 3, (self.thread >> 2) & 7, self.thread >> 5

    def start_early(self) -> None:
        """Memory would idle while the small kernels before this one run."""
        builder, row = self.builder, self.top + self.thread
        lines = [
            (parts[name], n) for each, parts in self.team for name, n in each.row_lengths().items()
        ]
        with builder.when((self.thread < self.rows) & (row < self.height)):
            for buffer, length in lines:
                nbytes = length * buffer.dtype.itemsize
                if nbytes % FETCH_BYTES == 0:
                    count = max(nbytes * self.shape.prefetched // 16 & -FETCH_BYTES, FETCH_BYTES)
                    matrix_ir.prefetch_bytes(buffer, row * length, row.like(count))
        matrix_ir.await_earlier(builder)

    def multiply(self, x: Buffer) -> _Sums:
        """Spare rows and tokens repeat the last."""
        shape, matrix = self.shape, self.team[0][0]
        rows = [
            (parts, (self.top + self.line + i).at_most(self.height - 1))
            for _, parts in self.team
            for i in range(0, self.rows, 8)
        ]
        on_tensor_cores = _TensorCoreSums if shape.joins_seats else _LateScaledSums
        sums = (on_tensor_cores if shape.on_tensor_cores else _Sums)(self, x)
        count, span = matrix.chunks, 4 * shape.in_flight
        stride = shape.sets * span

        def chunks(first: Register) -> Chunks:
            numbers = [(first + self.seat + i).at_most(count - 1) for i in range(0, span, 4)]
            return [matrix.chunk(parts, row, number) for number in numbers for parts, row in rows]

        ahead = [
            {key: self.builder.variable(value, value.lanes) for key, value in each.load().items()}
            for each in chunks(self.set * span)
        ]
        with self.builder.loop(self.set * span, self.set.like(count), stride) as first:
            current = chunks(first)
            for chunk, held in zip(current, ahead, strict=True):
                chunk.loaded = {key: each.get() for key, each in held.items()}
            with self.builder.when(first + stride < count):
                for chunk, held in zip(chunks(first + stride), ahead, strict=True):
                    for key, value in chunk.load().items():
                        held[key].set(value)
            for turn in range(shape.in_flight):
                mask = first + self.seat + 4 * turn < count if count % span else None
                sums.add(current[turn * len(rows) :][: len(rows)], mask)
        return sums

    def store(self, sums: _Sums, shared: Buffer, writer: EpilogueWriter) -> None:
        builder, shape, pitch = self.builder, self.shape, self.shape.outputs + 1
        part = self.set if shape.joins_seats else self.set * 4 + self.seat
        for total, (row, token) in zip(sums.totals, sums.cells(), strict=True):
            builder.store(
                shared, (part * shape.tokens + token) * pitch + self.line + 8 * row, total.get()
            )
        builder.do("barrier")

        def whole(start: Register) -> Register:
            places = (start + i * shape.tokens * pitch for i in range(shape.parts))
            return functools.reduce(Register.__add__, (builder.load(shared, at) for at in places))

        count = (self.tokens - self.first_token).at_most(shape.tokens) * self.rows
        with builder.loop(self.thread, count, shape.threads) as cell:
            token, own = split_number(cell, self.rows)
            first, *more = (
                whole(token * pitch + own + i) for i in range(0, shape.outputs, self.rows)
            )
            column = self.top + own
            position = (self.first_token + token) * self.height + column
            writer.store(first, position, column, column < self.height, *more)
