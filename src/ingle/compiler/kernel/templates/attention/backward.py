"""Attention's gradients. One kernel owns rows and one owns keys, so no sum needs an atomic.

The first leaves the second a *note* of four floats for each row: a shift and a factor's log2, which
turn its scores into probabilities, and the mean gradient of those.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory, to_memory
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.attention.forward import (
    OnlineSoftmax,
    RowBlock,
    finite,
)
from ingle.compiler.kernel.templates.attention.problem import (
    LOG2_E,
    Form,
    Problem,
    Query,
    Strided,
    Task,
    scores_of,
)
from ingle.compiler.kernel.templates.tiles import Matrix, Tiling, unit_for
from ingle.compiler.kernel.templates.tiles.unit import variables
from ingle.core.dtypes import DType, float32, int32

NOTE = 4
SURVEY = Tiling("plain", rows=256, depth=0, lanes=1, across=1)
SURVEYS = 128
_FAR = 1 << 30


class Backward(NamedTuple):
    form: Form
    makes: str
    """Which gradients: "q", with "s" for the scores'; or "k", "v" or both."""
    repairs: bool = False
    """It runs only if `survey_kernel` found a need, after a library's kernel, and on any grid."""


def _is_huge(log_total: Register, dtype: DType) -> Register:
    """Whether rounding a log-sum-exp to float32 may have lost more than `dtype` can."""
    return (log_total.math("fabs") > (1024 if dtype.is_half else 64)).to(int32)


def survey_kernel(dtype: DType, target: Target) -> Kernel:
    """Buffers: the log-sum-exps; whether each of `SURVEYS` groups saw a huge one. Then a count."""
    builder = Builder("attention_survey", target)
    unit, log_totals = unit_for(builder, SURVEY), builder.buffer(float32)
    flags, count = builder.buffer(int32, True), builder.parameter(int32)
    found, first = builder.variable(unit.zero), builder.global_thread(SURVEY.threads, int32)
    with builder.loop(first, count, SURVEYS * SURVEY.threads, unroll=4) as position:
        found.set(found.get() | _is_huge(builder.load(log_totals, position), dtype))
    (flag,) = unit.greatest([found.get()])
    builder.store(flags, builder.place("group", int32), flag, unit.thread.eq(0))
    return builder.kernel


@contextlib.contextmanager
def _work(problem: Problem, count: Register, repairs: bool) -> Iterator[Register]:
    """Each number that this group works on. A repair takes the flags and its grid's size."""
    builder, unit, group = problem.builder, problem.unit, problem.builder.place("group", int32)
    if not repairs:
        yield group
        return
    flags, groups, found = (
        builder.buffer(int32),
        builder.parameter(int32),
        builder.variable(unit.zero),
    )
    with unit.share_of(SURVEYS) as position:
        found.set(found.get() | builder.load(flags, position))
    (flag,) = unit.greatest([found.get()])
    with builder.loop(group, count * flag, groups) as number:
        yield number
        builder.do("barrier")


def _mean_gradients(block: RowBlock, g: Strided, out: Strided) -> Register:
    """Each row's `g` dot `out`, which is the mean of its probabilities' gradients."""
    problem, unit, task = block.problem, block.problem.unit, block.task
    builder, run = problem.builder, 8
    means = builder.shared(float32, unit.tiling.rows)
    with unit.share_of(unit.tiling.rows) as own:
        row = Query(task, block.top + own).row
        total = builder.variable(builder.constant(0, float32), run)
        with builder.loop(0, unit.zero + problem.form.value_width, run, unroll=8) as k:
            a, b = (
                from_memory(builder.load(x.buffer, task.row_start(x, row) + k, lanes=run), x.dtype)
                for x in (g, out)
            )
            total.set(a.fma(b, total.get()))
        builder.store(means, own, functools.reduce(Register.__add__, total.get().split()))
    builder.do("barrier")
    return builder.load(means, unit.rows)


def _normalizers(block: RowBlock, log_total: Register) -> tuple[Register, Register]:
    """Each row's shift and log2 factor. Huge scores need a pass to find them apart."""
    problem, builder, unit = block.problem, block.problem.builder, block.problem.unit
    shift, factor = variables([log_total, log_total.like(0)], unit.tiling.lanes)
    (is_huge,) = unit.greatest([_is_huge(log_total, problem.form.dtype)])
    with builder.when(is_huge > 0):
        softmax = OnlineSoftmax(problem)
        with block.steps([]) as (scores, _, _):
            softmax.add(scores.values)
        peak, total = softmax.result()
        shift.set(finite(peak))
        factor.set(transcendental.function("log", problem.positive(total)) * -LOG2_E)
    return shift.get(), factor.get()


def query_kernel(backward: Backward, target: Target) -> Kernel:
    """After `Problem`'s arguments: g, the result, its log-sum-exp, q's gradient, any scores'
    gradient, and the notes."""
    builder, form = Builder("attention_backward_q", target), backward.form
    problem = Problem(builder, form)
    g, out, log_total = map(problem.operand, (form.dtype, form.dtype, float32))
    g_q, *g_scores = (problem.operand(each, True) for each in [form.dtype] * len(backward.makes))
    notes, unit = builder.buffer(float32, True), problem.unit
    count = problem.sizes.tasks * problem.blocks(problem.rows)
    with _work(problem, count, backward.repairs) as number:
        block = RowBlock(problem, number)
        task, query = block.task, block.query
        if g_scores:  # The hidden ones' gradients are written too, as zeros.
            block.first, block.end = unit.zero, problem.sizes.keys
        upstream = unit.hold(task.by_row(g, form.value_width), block.top)
        mean = _mean_gradients(block, g, out)
        shift, factor = _normalizers(block, task.load(log_total, query.row))
        for offset, value in enumerate((shift, factor, mean)):
            position = (task.number * problem.rows + query.row) * NOTE + offset
            builder.store(notes, position, value, block.leads())
        sums = unit.sums(form.width)
        with block.steps([task.by_key(problem.v, form.value_width)]) as (scores, keys, panels):
            cells = zip(scores.values, unit.dots(upstream, panels[1]), keys, strict=True)
            tile = [
                problem.exp(score - shift, factor) * (query.dropped(dot, key) - mean)
                for score, dot, key in cells
            ]
            for x in g_scores:
                start = task.row_start(x, query.row)
                for value, key in zip(tile, keys, strict=True):
                    inside = query.exists & (key < problem.sizes.keys)
                    builder.store(x.buffer, start + key, to_memory(value, x.dtype), inside)
            if scores.slopes:
                tile = list(map(Register.__mul__, tile, scores.slopes))
            unit.accumulate(sums, tile, panels[0])
        unit.store(sums, problem.gradient_scale, task.by_row(g_q, form.width), block.top)
    return builder.kernel


class _KeyBlock:
    """A group's keys. Rows from `first` to `end` see some, and the `whole_` ones see them all."""

    def __init__(self, problem: Problem, number: Register) -> None:
        self.problem, sizes, rows = problem, problem.sizes, problem.unit.tiling.rows
        task, block = divide(number, problem.blocks(sizes.keys))
        self.task, self.top = Task(problem, task), block * rows
        self.bottom = (self.top + rows).at_most(sizes.keys)

        def row(query: Register) -> Register:
            return query.at_least(0).at_most(sizes.queries) * problem.form.group

        self.first, self.end = row(self.top - sizes.ahead + 1), row(self.bottom - sizes.back)
        self.whole_first = row(self.bottom - sizes.ahead)
        self.whole_end = row(self.top - sizes.back + 1)
        self.is_masked = self.top < 0
        if problem.spans:
            self._narrow()

    def _narrow(self) -> None:
        builder, unit = self.problem.builder, self.problem.unit
        least, most, masked = variables([unit.zero - _FAR, unit.zero, unit.zero], 1)
        with builder.loop(self.first + unit.thread, self.end, unit.tiling.threads, 4) as row:
            first, end, is_masked = Query(self.task, row).span()
            sees = first.at_least(self.top) < end.at_most(self.bottom)
            least.set(sees.select(least.get().at_least(-row), least.get()))
            most.set(sees.select(row + 1, most.get()))
            masked.set(masked.get() | (sees & is_masked).to(int32))
        found = unit.greatest([least.get(), most.get(), masked.get()])
        self.first, self.end, self.is_masked = -found[0], found[1], found[2] > 0
        last_cut = builder.variable(unit.zero)
        with builder.loop(self.first + unit.thread, self.end, unit.tiling.threads, 4) as row:
            first, end, _ = Query(self.task, row).span()
            last_cut.set(((first > self.top) | (end < self.bottom)).select(row + 1, last_cut.get()))
        (self.whole_first,), self.whole_end = unit.greatest([last_cut.get()]), self.end


def _span_if_real(query: Query) -> tuple[Register, Register, Register]:
    """A spare row has no note, so it must see nothing."""
    first, end, is_masked = query.span()
    return first, query.exists.select(end, 0), is_masked


def _notes_of(problem: Problem, task: Task, notes: Buffer) -> Matrix:
    origin = task.number * problem.rows
    return Matrix(notes, float32, NOTE, lambda row: (origin + row) * NOTE, problem.rows)


def key_kernel(backward: Backward, target: Target) -> Kernel:
    """After `Problem`'s arguments: g, the gradients that it makes, and the notes."""
    builder, (form, makes, repairs) = (
        Builder(f"attention_backward_{backward.makes}", target),
        backward,
    )
    problem = Problem(builder, form)
    g, results = problem.operand(form.dtype), {x: problem.operand(form.dtype, True) for x in makes}
    notes, unit, widths = builder.buffer(float32), problem.unit, {"k": form.width}
    widths["v"] = form.value_width
    with _work(
        problem, problem.sizes.tasks * problem.blocks(problem.sizes.keys), repairs
    ) as number:
        block = _KeyBlock(problem, number)
        task, key = block.task, unit.rows + block.top
        keys = unit.hold(task.by_key(problem.k, form.width), block.top)
        if "k" in makes:
            values = unit.hold(task.by_key(problem.v, form.value_width), block.top)
        sums = {name: unit.sums(widths[name]) for name in makes}
        matrices = task.by_row(problem.q, form.width), task.by_row(g, form.value_width)
        streamed = (*matrices, _notes_of(problem, task, notes))
        with unit.stream(block.first, block.end, streamed) as (start, (q, upstream, noted)):
            queries = [Query(task, start + column) for column in unit.columns()]
            stop = start + unit.tiling.depth
            is_cut = (start < block.whole_first) | (stop > block.whole_end)
            cells, dots = [(query, key) for query in queries], unit.dots(keys, q)
            scores = scores_of(problem, dots, cells, _span_if_real, is_cut, block.is_masked)

            def note(column: Register) -> list[Register]:
                return builder.load(noted.buffer, noted.start + column * NOTE, lanes=NOTE).split()

            weights = []
            for score, column in zip(scores.values, unit.columns(), strict=True):
                shift, factor, *_ = note(column)
                weights.append(problem.exp(score - shift, factor))
            if "v" in makes:
                kept = [query.dropped(x, key) for query, x in zip(queries, weights, strict=True)]
                unit.accumulate(sums["v"], kept, upstream)
            if "k" in makes:
                parts = zip(
                    weights, unit.dots(values, upstream), queries, unit.columns(), strict=True
                )
                tile = [x * (query.dropped(dot, key) - note(at)[2]) for x, dot, query, at in parts]
                if scores.slopes:
                    tile = list(map(Register.__mul__, tile, scores.slopes))
                unit.accumulate(sums["k"], tile, q)
        for name, result in results.items():
            factor = problem.gradient_scale if name == "k" else problem.gradient_scale.like(1)
            unit.store(sums[name], factor, task.by_key(result, widths[name]), block.top)
    return builder.kernel
