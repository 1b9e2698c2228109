"""Attention's forward pass: a group holds some rows, and streams the keys that they see."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import to_memory
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.attention.problem import (
    Form,
    Problem,
    Query,
    Scores,
    Task,
    scores_of,
)
from ingle.compiler.kernel.templates.tiles import Matrix, Tile, Tiling
from ingle.compiler.kernel.templates.tiles.unit import Panel, split_number
from ingle.core.dtypes import float32, int32

MERGE = Tiling("plain", rows=128, depth=0, lanes=1, across=1)
MERGE_RUN = 4
_FAR = 1 << 30


class RowBlock:
    """A group's rows, with the keys from `first` up to `end` that any of them sees."""

    def __init__(self, problem: Problem, number: Register) -> None:
        self.problem, unit, blocks = problem, problem.unit, problem.blocks(problem.rows)
        task, block = divide(number, blocks)
        self.task = Task(problem, task)
        self.top = (blocks - 1 - block) * unit.tiling.rows  # With a causal mask, the longest first.
        self.q = unit.hold(self.task.by_row(problem.q, problem.form.width), self.top)
        self.query = Query(self.task, unit.rows + self.top)
        self.span = first, end, is_masked = self.query.span()
        if problem.spans:
            sees = first < end
            found = unit.greatest(
                [sees.select(-first, -_FAR), sees.select(end, 0), first, -end, is_masked.to(int32)]
            )
            self.first, self.end, self.whole_first = -found[0], found[1], found[2]
            self.whole_end, self.is_masked = -found[3], found[4] > 0
        else:  # Spans move forward with the rows.
            bottom = Query(self.task, self.top + (unit.tiling.rows - 1))
            self.first, self.whole_end, self.is_masked = Query(self.task, self.top).span()
            self.whole_first, self.end, _ = bottom.span()
        self.first &= -8  # So that masks can be read in aligned runs.

    def keep_part(self, part: Register, parts: Register) -> None:
        """Leave all but one part of the keys to other groups."""
        depth = self.problem.unit.tiling.depth
        length = ((self.end - self.first).at_least(0) + parts * depth - 1) / (parts * depth) * depth
        self.first = self.first + part * length
        self.end = self.end.at_most(self.first + length)

    @contextlib.contextmanager
    def steps(
        self, others: Sequence[Matrix]
    ) -> Iterator[tuple[Scores, list[Register], list[Panel]]]:
        """A loop that gives scores, their keys, and panels of the keys and of `others`."""
        problem, unit = self.problem, self.problem.unit
        matrices = [self.task.by_key(problem.k, problem.form.width), *others]
        with unit.stream(self.first, self.end, matrices) as (start, panels):
            keys = [start + column for column in unit.columns()]
            is_cut = (start < self.whole_first) | (start + unit.tiling.depth > self.whole_end)
            cells, dots = [(self.query, key) for key in keys], unit.dots(self.q, panels[0])
            scores = scores_of(problem, dots, cells, lambda _: self.span, is_cut, self.is_masked)
            yield scores, keys, panels

    def leads(self) -> Register:
        """For each row, whether it exists and this is the first of its threads."""
        return self.problem.unit.seat.eq(0) & self.query.exists


class OnlineSoftmax:
    """Each row's greatest score so far, and this thread's part of the sum of its weights."""

    def __init__(self, problem: Problem) -> None:
        self._problem, builder, lanes = problem, problem.builder, problem.unit.tiling.lanes
        self._peak = builder.variable(builder.constant(-math.inf, float32), lanes)
        self._total = builder.variable(builder.constant(0, float32), lanes)

    def add(self, scores: Tile) -> tuple[Tile, Register]:
        """The weights of more scores, and the factor that puts earlier ones on their scale."""
        problem, before = self._problem, self._peak.get()
        peak = problem.unit.across(functools.reduce(problem.larger, scores, before), problem.larger)
        shift = finite(peak)
        weights, decay = [problem.exp(each - shift) for each in scores], problem.exp(before - shift)
        self._peak.set(peak)
        self._total.set(functools.reduce(Register.__add__, weights, self._total.get() * decay))
        return weights, decay

    def result(self) -> tuple[Register, Register]:
        return self._peak.get(), self._problem.unit.across(self._total.get(), Register.__add__)


def finite(peak: Register) -> Register:
    """0 for a row that sees no key, since subtracting -inf would give NaN."""
    return peak.eq(-math.inf).select(0, peak)


def _attend(block: RowBlock) -> tuple[object, Register, Register]:
    """The weighted sums of the values, with each row's peak and total weight."""
    problem, unit, width = block.problem, block.problem.unit, block.problem.form.value_width
    softmax, sums = OnlineSoftmax(problem), unit.sums(width)
    with block.steps([block.task.by_key(problem.v, width)]) as (scores, keys, (_, values)):
        weights, decay = softmax.add(scores.values)
        unit.accumulate(sums, list(map(block.query.dropped, weights, keys)), values, decay)
    return sums, *softmax.result()


def forward_kernel(form: Form, target: Target) -> Kernel:
    """After `Problem`'s arguments: the result, and each row's log-sum-exp."""
    builder = Builder("attention", target)
    problem = Problem(builder, form)
    out, log_total = problem.operand(form.dtype, True), problem.operand(float32, True)
    block = RowBlock(problem, builder.place("group", int32))
    sums, peak, total = _attend(block)
    total, task = problem.positive(total), block.task
    problem.unit.store(sums, 1 / total, task.by_row(out, form.value_width), block.top)
    value = finite(peak) + transcendental.function("log", total)
    builder.store(
        log_total.buffer, task.row_start(log_total, block.query.row), value, block.leads()
    )
    return builder.kernel


def part_kernel(form: Form, target: Target) -> Kernel:
    """For few rows: a group takes a part of the keys, and `merge_kernel` joins the parts.

    After `Problem`'s arguments: sums `(tasks, rows, parts, width)`; the peak and total of each of
    those; the number of parts.
    """
    builder, width = Builder("attention_part", target), form.value_width
    problem = Problem(builder, form)
    partial, statistics = (builder.buffer(float32, True) for _ in range(2))
    parts = builder.parameter(int32)
    number, part = divide(builder.place("group", int32), parts)
    block = RowBlock(problem, number)
    block.keep_part(part, parts)
    sums, peak, total = _attend(block)

    def place(row: Register) -> Register:
        return (block.task.number * problem.rows + row) * parts + part

    matrix = Matrix(partial, float32, width, lambda row: place(row) * width, problem.rows)
    problem.unit.store(sums, 1.0, matrix, block.top)
    for offset, value in enumerate((peak, total)):
        builder.store(statistics, place(block.query.row) * 2 + offset, value, block.leads())
    return builder.kernel


def merge_kernel(form: Form, target: Target) -> Kernel:
    """`form` has nothing optional. After `Problem`'s arguments: `part_kernel`'s, then the results.

    A thread makes `MERGE_RUN` elements of a row.
    """
    builder, width = Builder("attention_merge", target), form.value_width
    problem = Problem(builder, form)
    partial, statistics = (builder.buffer(float32) for _ in range(2))
    parts = builder.parameter(int32)
    out, log_total = problem.operand(form.dtype, True), problem.operand(float32, True)
    line, column = split_number(builder.global_thread(MERGE.threads, int32), width // MERGE_RUN)
    with builder.when(line < problem.sizes.tasks * problem.rows):
        zero = builder.constant(0, float32)
        peak, total = builder.variable(zero.like(-math.inf)), builder.variable(zero)
        sums = builder.variable(zero, MERGE_RUN)
        with builder.loop(line * parts, (line + 1) * parts, unroll=8) as place:
            own_peak, own_total = builder.load(statistics, place * 2, lanes=2).split()
            own = builder.load(partial, place * width + column * MERGE_RUN, lanes=MERGE_RUN)
            before = peak.get()
            peak.set(problem.larger(before, own_peak))
            shift = finite(peak.get())
            decay, weight = problem.exp(before - shift), problem.exp(own_peak - shift)
            total.set(own_total.fma(weight, total.get() * decay))
            sums.set(own.fma(weight, sums.get() * decay))
        number, row = divide(line, problem.rows)
        task, whole = Task(problem, number), problem.positive(total.get())
        result = to_memory(sums.get() * (1 / whole), form.dtype)
        builder.store(out.buffer, task.row_start(out, row) + column * MERGE_RUN, result)
        value = finite(peak.get()) + transcendental.function("log", whole)
        builder.store(log_total.buffer, task.row_start(log_total, row), value, column.eq(0))
    return builder.kernel
