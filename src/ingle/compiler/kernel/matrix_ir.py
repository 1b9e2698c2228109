"""The kernel IR's instructions for NVIDIA's tensor cores, and for the copies that feed them.

A *word* is a uint32 with two halves in it. Of a warp's 16 rows of accumulators, thread `4 * g + t`
has rows `g` and `g + 8`, and columns `2 * t` and `2 * t + 1` of every 8. Lane `4 * j + 2 * r + c`
is its `r`th row, in its `c`th column of the `j`th 8. Words of a left operand are laid out alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Buffer
from ingle.core.dtypes import DType, float16, float32, uint32

FETCH_BYTES = 16


def pack_word(low: Register, high: Register, dtype: DType, saturates: bool = False) -> Register:
    """If it `saturates`, a float16 that would overflow is the greatest one."""
    return low.builder.emit(
        "pack_word", uint32, low, high, attr=(dtype, saturates and dtype is float16)
    )


def and_xor(word: Register, mask: int, flip: int) -> Register:
    """`(word & mask) ^ flip`. Given constants, NVIDIA's compiler would make it two instructions."""
    if not word.builder.target.matrix_units:
        return (word & mask) ^ flip
    return word.builder.emit("and_xor", uint32, word, word.like(mask), word.like(flip))


def pick_bytes(word: Register, order: int) -> Register:
    """Each hex digit of `order` names the byte that goes in its place."""
    return word.builder.emit("pick_bytes", uint32, word, word, word.like(order))


def word_fma(a: Register, b: Register, c: Register) -> Register:
    """`a * b + c`, on words of bfloat16."""
    return a.builder.emit("word_fma", uint32, a, b, c)


def fetch(shared: Buffer, to: Register, source: Buffer, start: Register, mask: Register) -> None:
    """Start to copy `FETCH_BYTES` into shared memory. They are zeros if the mask is false."""
    to.builder.do("fetch", to, start, mask, attr=(shared, source))


def end_fetches(builder: Builder) -> None:
    """Close a batch of this thread's fetches."""
    builder.do("end_fetches")


def await_fetches(builder: Builder, pending: int = 0) -> None:
    """Wait for all of this thread's batches but the last `pending`. A barrier must follow."""
    builder.do("await_fetches", attr=(pending, builder.target.matrix_units == "warpgroup"))


def prefetch_bytes(buffer: Buffer, start: Register, count: Register) -> None:
    """Start to bring memory into the L2 cache. Its ends are multiples of `FETCH_BYTES`."""
    start.builder.do("prefetch_bytes", start, count, attr=buffer)


def await_earlier(builder: Builder) -> None:
    """Start the kernel early, and wait here for those before it. Until then, only prefetch.

    No buffer is `restrict`, or the compiler could move a load ahead of the wait.
    """
    builder.kernel.starts_early = True
    for buffer in builder.kernel.buffers:
        buffer.may_overlap = True
    builder.do("await_earlier")


def load_matrices(shared: Buffer, row: Register, transposed: bool = False) -> Register:
    """A word of each of four 8 by 8 matrices. Thread `8 * i + r` says where row `r` of each is."""
    return row.builder.emit("load_matrices", uint32, row, attr=(shared, transposed), lanes=4)


def warp_product(sums: Register, left: Register, right: Register, dtype: DType) -> Register:
    """`sums + left @ right`, of 16 by 16 and 16 by 8 halves: four words, and two."""
    return sums.builder.emit("warp_product", float32, sums, left, right, attr=dtype, lanes=4)


class SharedMatrix(NamedTuple):
    """Slabs of 64 halves a row, whose runs of 8 are swizzled: xored with the row's last 3 bits."""

    buffer: Buffer
    slab: int
    """Elements from one slab to the next."""
    is_transposed: bool = False
    """The inner axis goes down its rows."""

    def step(self, index: int) -> int:
        """Where the `index`th 16 of the inner axis start."""
        return index * 16 * 64 if self.is_transposed else index // 4 * self.slab + index % 4 * 16


class WarpgroupProduct(NamedTuple):
    dtype: DType
    steps: int
    """The inner axis is 16 times this."""
    left: SharedMatrix | None
    """`None` if it is in registers, as four words a step."""
    right: SharedMatrix
    accumulates: bool


def warpgroup_product(
    form: WarpgroupProduct, lanes: int, left: Register, right: Register, sums: Sequence[Register]
) -> Register:
    """64 rows of `left @ right` by four warps, plus `sums` if given. A matrix is its start."""
    return left.builder.emit(
        "warpgroup_product", float32, left, right, *sums, attr=form, lanes=lanes
    )
