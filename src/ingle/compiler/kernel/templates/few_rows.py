"""`x @ w.mT` on a GPU, for few rows of `x`: each weight is read once, straight to registers.

Four threads share a row of `w`, and a set of 32 has 8 rows at a time, as tensor cores want them. A
group's sets take turns along the rows, and add up their sums through shared memory.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ingle.compiler.kernel import matrix_ir
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.epilogue import Epilogue, EpilogueWriter, no_epilogue
from ingle.compiler.kernel.halves import memory_dtype
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.matrix_ir import FETCH_BYTES
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.row_sums import Chunks, Place, Rows, Shape, Sums, sums_for
from ingle.compiler.kernel.templates.tiles.unit import split_number
from ingle.core.dtypes import DType, float32, int32, uint32


class Product(NamedTuple):
    dtype: DType
    matrices: tuple[Rows, ...]
    """Each multiplies the same `x`."""
    shape: Shape
    epilogue: Epilogue | None
    """If set, it makes one result from those of one matrix, or of two alike, such as a gate's."""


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

    def multiply(self, x: Buffer) -> Sums:
        """Spare rows and tokens repeat the last."""
        shape, matrix = self.shape, self.team[0][0]
        rows = [
            (parts, (self.top + self.line + i).at_most(self.height - 1))
            for _, parts in self.team
            for i in range(0, self.rows, 8)
        ]
        place = Place(self.seat, self.line, self.first_token, self.tokens - 1)
        sums = sums_for(shape)(x, self.product.dtype, matrix, shape, place)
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

    def store(self, sums: Sums, shared: Buffer, writer: EpilogueWriter) -> None:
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
