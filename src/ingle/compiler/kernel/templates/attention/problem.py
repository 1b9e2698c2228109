"""What attention's kernels share: their arguments, which keys a query sees, and the scores.

A *task* is one key head of one batch item. Its *rows* are its queries, each once for every query
head that shares the key head, so that those heads read the keys together.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.templates.tiles import Matrix, Tile, Tiling, Unit, unit_for
from ingle.compiler.kernel.templates.tiles.unit import split_number, variables
from ingle.core.dtypes import DType, bool_, float32, int32, uint32
from ingle.core.threefry import threefry

T = TypeVar("T")
LOG2_E = math.log2(math.e)


class Form(NamedTuple):
    """All that is compiled in."""

    dtype: DType
    width: int
    value_width: int
    group: int
    """How many query heads share a key head."""
    batch_axes: int
    masks: tuple[tuple[DType, int], ...]
    """Each with 2 if its rows are aligned pairs, 1 if they are just contiguous, or else 0."""
    has_spans: bool
    has_bias: bool
    """The spans don't cover some mask, so it is always read."""
    softcaps: bool
    drops: bool
    is_written_out: bool
    """A last operand has the scale, and the score of a key that a bool mask hides. The gradients of
    q and k are left unscaled."""
    tiling: Tiling


class Sizes(NamedTuple, Generic[T]):
    tasks: T
    key_heads: T
    queries: T
    keys: T
    back: T
    ahead: T
    """Whatever the masks, query `i` sees only keys from `i + back` up to `i + ahead`."""


class Factors(NamedTuple, Generic[T]):
    scale: T
    softcap: T
    keep_scale: T
    """What dropout multiplies the survivors by."""
    empty_total: T
    """The total weight of a row that sees no key: 1 gives zeros, and 0 gives NaN."""


class Strided:
    """An operand `(*batch, heads, positions, last)`. Its strides are the next parameters."""

    def __init__(self, builder: Builder, form: Form, dtype: DType, writable: bool = False) -> None:
        self.buffer, self.dtype = builder.buffer(memory_dtype(dtype), writable), dtype
        self.strides = [builder.parameter(int32) for _ in range(form.batch_axes + 3)]


class Problem:
    """Declares the arguments that all the kernels start with.

    Buffers: q, k and v; the masks; with spans, each query's first key (inverted if the masks do
    more than hide those outside the span) and its end; with dropout, its seeds.
    Parameters: each buffer's strides; the batch's shape; `Sizes`; `Factors`; `keep_below`.
    """

    def __init__(self, builder: Builder, form: Form) -> None:
        self.builder, self.form = builder, form
        self.q, self.k, self.v = (self.operand(form.dtype) for _ in "qkv")
        self.masks = [self.operand(dtype) for dtype, _ in form.masks]
        self.spans = [self.operand(int32) for _ in range(2 * form.has_spans)]
        self.seeds = [self.operand(uint32) for _ in range(form.drops)]
        terms = [self.operand(float32) for _ in range(form.is_written_out)]
        self.batch = [builder.parameter(int32) for _ in range(form.batch_axes)]
        self.sizes = Sizes(*(builder.parameter(int32) for _ in Sizes._fields))
        self.factors = Factors(*(builder.parameter(float32) for _ in Factors._fields))
        self.keep_below = builder.parameter(uint32)
        self.gradient_scale, self.fill = self.factors.scale, builder.constant(-math.inf, float32)
        for each in terms:
            scale, self.fill = (builder.load(each.buffer, each.strides[-1] * i) for i in range(2))
            self.factors = self.factors._replace(scale=scale)
        self.rows = self.sizes.queries * form.group
        self.unit: Unit = unit_for(builder, form.tiling)

    def operand(self, dtype: DType, writable: bool = False) -> Strided:
        return Strided(self.builder, self.form, dtype, writable)

    def blocks(self, count: Register) -> Register:
        """How many groups it takes to hold `count` rows."""
        return split_number(count + (self.form.tiling.rows - 1), self.form.tiling.rows)[0]

    def exp(self, x: Register, log2_factor: Register | None = None) -> Register:
        """`exp(x) * 2**log2_factor`."""
        if not self.builder.target.is_gpu:
            shifted = x if log2_factor is None else log2_factor.fma(1 / LOG2_E, x)
            return transcendental.function("exp", shifted)
        power = x * LOG2_E if log2_factor is None else x.fma(LOG2_E, log2_factor)
        return power.math("native_exp2")

    def positive(self, total: Register) -> Register:
        return total.eq(0).select(self.factors.empty_total, total)

    def larger(self, a: Register, b: Register) -> Register:
        """It may drop a NaN, which still reaches the result through its own exponential."""
        return a.math("native_max", b) if self.builder.target.is_gpu else a.at_least(b)


class Task:
    def __init__(self, problem: Problem, number: Register) -> None:
        self.problem, self.number = problem, number
        rest, self.key_head = divide(number, problem.sizes.key_heads)
        self.position: list[Register] = []
        for size in reversed(problem.batch[1:]):
            rest, within = divide(rest, size)
            self.position.insert(0, within)
        self.position[:0] = [rest] * bool(problem.batch)

    def _origin(self, x: Strided, head: Register) -> Register:
        terms = (a * b for a, b in zip([*self.position, head], x.strides, strict=False))
        return functools.reduce(Register.__add__, terms)

    def row_start(self, x: Strided, row: Register) -> Register:
        group = self.problem.form.group
        query, head = split_number(row, group)
        start = self._origin(x, self.key_head * group) + query * x.strides[-2]
        return start + head * x.strides[-3] if group > 1 else start

    def by_row(self, x: Strided, width: int) -> Matrix:
        start = functools.partial(self.row_start, x)
        return Matrix(x.buffer, x.dtype, width, start, self.problem.rows)

    def by_key(self, x: Strided, width: int) -> Matrix:
        origin, keys = self._origin(x, self.key_head), self.problem.sizes.keys
        return Matrix(x.buffer, x.dtype, width, lambda key: origin + key * x.strides[-2], keys)

    def load(self, x: Strided, row: Register) -> Register:
        return self.problem.builder.load(x.buffer, self.row_start(x, row))


class Query:
    """What depends on a row alone, or on a vector of them. A spare row is like the last."""

    def __init__(self, task: Task, row: Register) -> None:
        self.task, self.problem = task, task.problem
        self.row, self.exists = row.at_most(self.problem.rows - 1), row < self.problem.rows

    def span(self) -> tuple[Register, Register, Register]:
        """The first key that it may see, the end of those, and whether the masks matter between."""
        problem, sizes = self.problem, self.problem.sizes
        query = split_number(self.row, problem.form.group)[0]
        first, end = (query + sizes.back).at_least(0), (query + sizes.ahead).at_most(sizes.keys)
        is_masked = problem.builder.constant(problem.form.has_bias, bool_)
        if problem.spans:
            own_first, own_end = (self.task.load(each, self.row) for each in problem.spans)
            first = first.at_least((own_first < 0).select(~own_first, own_first))
            end, is_masked = end.at_most(own_end), is_masked | (own_first < 0)
        return first, end, is_masked

    def mask_at(self, mask: Strided, key: Register, run: int) -> Register:
        problem, inside = self.problem, key < self.problem.sizes.keys
        start = self.task.row_start(mask, self.row)
        if not problem.builder.target.is_gpu:  # A masked gather is slow to compile.
            return problem.builder.load(
                mask.buffer, start + inside.select(key, 0) * mask.strides[-1]
            )
        return problem.builder.load(
            mask.buffer, start + (key if run else key * mask.strides[-1]), inside
        )

    def mask_pair_at(self, mask: Strided, key: Register) -> list[Register]:
        """At an even key and the next, with one load for each row."""
        builder, inside = self.problem.builder, key < self.problem.sizes.keys
        starts = self.task.row_start(mask, self.row).split()
        pairs = [builder.load(mask.buffer, start + key, inside, 2).split() for start in starts]
        return [builder.join(each) for each in zip(*pairs, strict=True)]

    def dropped(self, value: Register, key: Register) -> Register:
        problem = self.problem
        for seeds in problem.seeds:
            start = self.task.row_start(seeds, self.row)
            first, *words = (
                problem.builder.load(seeds.buffer, start + seeds.strides[-1] * i) for i in range(4)
            )
            is_kept = threefry(first + key.unsigned(), *words) >> 8 < problem.keep_below
            value = is_kept.select(value * problem.factors.keep_scale, 0)
        return value


class Scores(NamedTuple):
    values: Tile
    slopes: Tile
    """Each one's derivative by its scaled product, if that may be other than 1."""


def _mask_tile(mask: Strided, run: int, cells: Sequence[tuple[Query, Register]]) -> Tile:
    query = cells[0][0]
    if run == query.problem.unit.run == 2 and query is cells[-1][0]:
        return [each for _, key in cells[::2] for each in query.mask_pair_at(mask, key)]
    return [query.mask_at(mask, key, run) for query, key in cells]


def scores_of(
    problem: Problem,
    dots: Tile,
    cells: Sequence[tuple[Query, Register]],
    span_of: Callable[[Query], tuple[Register, Register, Register]],
    is_cut: Register,
    is_masked: Register,
) -> Scores:
    """From products, and each one's query and key. The flags are the same in the whole group.

    A tile `is_cut` unless it lies within all its rows' spans.
    """
    builder, form, (scale, cap, *_) = problem.builder, problem.form, problem.factors
    values, slopes = [dot * scale for dot in dots], []
    if form.softcaps:
        inverse = 1 / cap
        ratios = [transcendental.function("tanh", value * inverse) for value in values]
        values, slopes = [each * cap for each in ratios], [1 - each * each for each in ratios]
    held = variables(values, form.tiling.lanes)
    fills = form.is_written_out and any(each.dtype is bool_ for each in problem.masks)
    shown = variables([scale.like(1)] * (len(held) * fills), form.tiling.lanes)
    if form.masks:
        with contextlib.nullcontext() if form.has_bias else builder.when(is_masked):
            for mask, (_, run) in zip(problem.masks, form.masks, strict=True):
                tile = [from_memory(raw, mask.dtype) for raw in _mask_tile(mask, run, cells)]
                for score, value in zip(held, tile, strict=True):
                    before, is_bool = score.get(), mask.dtype is bool_
                    score.set(value.select(before, problem.fill) if is_bool else before + value)
                for slope, value in zip(shown, tile if mask.dtype is bool_ else (), strict=False):
                    slope.set(value.to(float32))
    with builder.when(is_cut):
        for score, (query, key) in zip(held, cells, strict=True):
            first, end, _ = span_of(query)
            score.set(((key >= first) & (key < end)).select(score.get(), -math.inf))
    return Scores([score.get() for score in held], slopes or [each.get() for each in shown])
