"""Turns a lowered kernel's sizes into arguments, leaving a program that other shapes share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ingle.compiler.kernel.cpu_loops import for_long_rows
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.program import Coefficients, Expression, LoopProgram, Store
from ingle.compiler.kernel.strided import SHORT_AXIS, SMALL_STRIDES
from ingle.compiler.kernel.target import Target
from ingle.compiler.lower.indices import AffineIndex, ExpressionTable
from ingle.compiler.schedule.split_reductions import MOST_TERMS
from ingle.core.dtypes import DType
from ingle.core.symbolic import (
    is_symbolic,
    probably_less,
    surely_divides,
    surely_equal,
    surely_less,
)

_USUALLY_RESIDENT = 16
_LONG_ROW = 63
_MOST_UNROLLED = 600
"""In expressions, which take time to compile."""
_LINES_IN_A_VISIT = 4
"""A CPU that goes down wide columns takes so many cache lines from each row at a time."""


class Draft(NamedTuple):
    """A lowered kernel that still has concrete sizes and strides in it."""

    indices: ExpressionTable
    stores: list[Store]
    buffers: tuple[DType, ...]
    scalars: tuple[DType, ...]
    unaligned: set[int]
    checked: tuple[int, ...]
    in_order: bool
    """The reduced axes must be walked one element at a time."""


class Lowered(NamedTuple):
    """A size-free program, and the integer arguments that bind it to one shape."""

    program: LoopProgram
    numbers: tuple[int, ...]
    checked: tuple[int, ...]
    """The gather or scatter entry behind each flag. The flags are the last buffers."""


class _Loop(NamedTuple):
    axis: int
    """The innermost of the loops that were merged into it, or -1 if it has one step."""
    size: int


def generalise(draft: Draft, target: Target) -> Lowered:
    table = draft.indices.table
    live = _live(draft)
    affines = [table[number].attr for number in live if table[number].op == "affine"]
    kept = _merged(draft.indices, affines, reduced=False) or [_Loop(-1, 1)]
    reduced = _merged(draft.indices, affines, reduced=True)
    across = _transposed_loop(draft, live, kept) if target.is_gpu and not reduced else None
    if across:
        kept = [*(each for each in kept[:-1] if each is not across), across, kept[-1]]
    unrolls_first = not (target.is_gpu or reduced) and _has_short_rows(kept, len(live))
    if unrolls_first:
        kept = [kept[-1], *kept[:-1]]
    along_reduced = bool(reduced) and _prefers_rows(draft, live, kept, reduced, target)
    vector_loop = (reduced if along_reduced else kept)[-1]
    lanes, aligned = _vectors(draft, live, vector_loop, target)
    if reduced and not along_reduced and _is_bound_by_memory(draft, live, kept[-1], target):
        lanes *= _LINES_IN_A_VISIT
    if not target.is_gpu and _scatters_elements(draft, vector_loop):
        lanes = 1
    writer = _SizeRemover(draft.indices, [*kept, *reduced], None if target.is_gpu else vector_loop)
    for number in live:
        writer.rewrite(number, table[number])
    renumbered, fixed = writer.renumbered, dict(_fixed_sizes(kept, reduced, target))
    if unrolls_first:
        fixed[0] = kept[0].size
    elif len(reduced) == 1 and not (along_reduced or target.is_gpu):
        fixed |= {len(kept): reduced[0].size} if _can_unroll(reduced[0], len(live)) else {}
    program = LoopProgram(
        tuple(writer.expressions),
        tuple(
            Store(
                buffer,
                renumbered[position],
                renumbered[value],
                combine,
                tuple(renumbered[i] for i in mask),
            )
            for buffer, position, value, combine, mask in draft.stores
        ),
        draft.buffers,
        draft.scalars,
        len(writer.numbers),
        draft.indices.dtype,
        len(kept),
        len(reduced),
        along_reduced,
        lanes,
        aligned,
        _resident(kept, reduced, lanes, target) if along_reduced and lanes > 1 else 0,
        (*fixed.items(), *writer.small_strides),
        unrolls_first,
        transposes=across is not None,
    )
    if not (target.is_gpu or along_reduced) and probably_less(_LONG_ROW, vector_loop.size):
        program = for_long_rows(program, target)
    return Lowered(program, tuple(writer.numbers), draft.checked)


def _can_unroll(loop: _Loop, expressions: int) -> bool:
    most = min(SHORT_AXIS, _MOST_UNROLLED // expressions)
    return not is_symbolic(loop.size) and loop.size <= most


def _has_short_rows(kept: list[_Loop], expressions: int) -> bool:
    """Whether the last axis is too short for a vector, as a point's or a pixel's is."""
    return len(kept) > 1 and _can_unroll(kept[-1], expressions) and probably_less(15, kept[-2].size)


def _fixed_sizes(
    kept: list[_Loop], reduced: list[_Loop], target: Target
) -> tuple[tuple[int, int], ...]:
    """The short inner loops whose size is compiled in, since counting would cost more than the
    body.

    One is a block of quantized codes. Only a few sizes qualify, so that few kernels are compiled.
    """
    # Another is a short row for each pair of two broadcast operands, as in a distance table.
    is_short_row = len(reduced) == 1 and surely_less(reduced[0].size, 33)
    is_pairwise = len(kept) > 1 and is_short_row and not target.is_gpu
    inner = list(enumerate(reduced, len(kept)))[0 if is_pairwise else 1 :]
    constant = [(axis, loop.size) for axis, loop in inner if not is_symbolic(loop.size)]
    return tuple((axis, size) for axis, size in constant if size in (2, 4, 8, 16, 32, 64))


def _resident(kept: list[_Loop], reduced: list[_Loop], lanes: int, target: Target) -> int:
    if not target.is_gpu or len(reduced) > 1:
        return 0
    if (columns := reduced[0].size) > _USUALLY_RESIDENT * target.threads:
        return 0
    if is_symbolic(columns) or len(kept) > 1:
        return _USUALLY_RESIDENT
    has_few_rows = probably_less(math.prod(each.size for each in kept), target.parallelism // 1024)
    if has_few_rows and lanes <= 8 and columns <= 8 * target.threads:
        return 8
    # A row has a power of two of threads, so this wastes fewer of a width such as 768.
    threads = next_power_of_two(ceil_div(columns, 24))
    return (
        24 if columns > max(_USUALLY_RESIDENT * threads, 256) and lanes <= 8 else _USUALLY_RESIDENT
    )


def _live(draft: Draft) -> list[int]:
    table = draft.indices.table
    needed = {number for s in draft.stores for number in (s.position, s.value, *s.mask)}
    needed |= {number for number, each in enumerate(table) if each.op == "checked"}
    for number in range(len(table) - 1, -1, -1):
        if number in needed:
            needed.update(table[number].args)
    return sorted(needed)


def _merged(indices: ExpressionTable, affines: list[AffineIndex], reduced: bool) -> list[_Loop]:
    """The reduced or the kept loops, with neighbours merged where every index allows it."""
    factors = [dict(affine.terms) for affine in affines]
    loops: list[_Loop] = []
    for axis, (size, is_reduced) in enumerate(indices.loops):
        if is_reduced == reduced and size > 1:
            if loops and all(
                surely_equal(f.get(loops[-1].axis, 0), f.get(axis, 0) * size) for f in factors
            ):
                size *= loops.pop().size
            loops.append(_Loop(axis, size))
    return loops


def _accesses(draft: Draft, live: list[int]) -> Iterator[tuple[int, AffineIndex]]:
    table = draft.indices.table
    for number in live:
        if table[number].op == "load":
            yield table[number].attr, table[table[number].args[0]].attr
    for store in draft.stores:
        yield store.buffer, table[store.position].attr


def _transposed_loop(draft: Draft, live: list[int], kept: list[_Loop]) -> _Loop | None:
    """An outer loop along which an access has neighbours, while it strides along the last."""
    for _, index in _accesses(draft, live):
        factors = dict(index.terms)
        if any(surely_equal(factors.get(kept[-1].axis, 0), step) for step in (-1, 0, 1)):
            continue
        for loop in kept[:-1]:
            if surely_equal(factors.get(loop.axis, 0), 1) and probably_less(3, loop.size):
                return loop
    return None


def _prefers_rows(
    draft: Draft, live: list[int], kept: list[_Loop], reduced: list[_Loop], target: Target
) -> bool:
    """Whether vectors should run along the reduced axis, and not across rows."""
    if draft.in_order:
        return False
    rows, length = (math.prod(loop.size for loop in loops) for loops in (kept, reduced))

    if not target.is_gpu and length <= SHORT_AXIS and kept[-1].size >= 16:
        return False

    def strided_accesses(loop: _Loop) -> int:
        factors = (dict(affine.terms) for _, affine in _accesses(draft, live))
        varying = (f for f in factors if any(each.axis in f for each in reduced))
        return sum(f.get(loop.axis, 0) not in (0, 1) for f in varying)

    if strided_accesses(reduced[-1]) <= strided_accesses(kept[-1]) or length > MOST_TERMS:
        return True
    if target.is_gpu:
        return probably_less(rows, 4096) and probably_less(31, length)
    return rows < 8 or (kept[-1].size <= SHORT_AXIS and reduced[-1].size >= 16)


def _is_bound_by_memory(draft: Draft, live: list[int], columns: _Loop, target: Target) -> bool:
    """Whether it is a light reduction down many columns, on a CPU that masks the tail cheaply."""
    steps = [dict(index.terms).get(columns.axis, 0) for _, index in _accesses(draft, live)]
    is_light = len(live) <= 24 and all(surely_equal(x, 0) or surely_equal(x, 1) for x in steps)
    return target.mask_registers and is_light and probably_less(255, columns.size)


def _scatters_elements(draft: Draft, loop: _Loop) -> bool:
    """Whether each lane along `loop` would have an index of its own, and so go by itself."""
    table, varying = draft.indices.table, {loop.axis}
    for number, each in enumerate(table):
        if not varying.isdisjoint(each.args):
            varying.add(number)
    terms = table[draft.stores[-1].position].args
    return any(table[each].op == "checked" and each in varying for each in terms)


def _vectors(draft: Draft, live: list[int], loop: _Loop, target: Target) -> tuple[int, bool]:
    """The vector width, and whether every vector access along `loop` is aligned to it."""
    table = draft.indices.table
    if not target.is_gpu:
        is_wide = any(draft.buffers[buffer].itemsize == 8 for buffer, _ in _accesses(draft, live))
        return target.vector_bytes // (8 if is_wide else 4), False
    runs = [(b, index) for b, index in _accesses(draft, live) if (loop.axis, 1) in index.terms]
    multiples = [loop.size, *(1 for buffer, _ in runs if buffer in draft.unaligned)]
    edges = [table[number] for number in live if table[number].op == "within"]
    tested = [(table[edge.args[0]].attr, edge.attr) for edge in edges]
    for index, limit in [*((index, 0) for _, index in runs), *tested]:
        if (loop.axis, 1) in index.terms:
            multiples += [limit, index.offset, *(f for term, f in index.terms if term != loop.axis)]
    usual = max(target.vector_bytes // 4, 1)
    has_narrow = any(draft.buffers[buffer].itemsize < 4 for buffer, _ in runs)
    for lanes in (2 * usual, usual) if has_narrow else (usual,):
        if all(surely_divides(lanes, each) for each in multiples):
            return lanes, True
    return usual, False


class _SizeRemover:
    def __init__(
        self, indices: ExpressionTable, loops: list[_Loop], shuffled: _Loop | None
    ) -> None:
        """Small strides along the `shuffled` loop are compiled in."""
        self.dtype, self._shuffled = indices.dtype, shuffled and shuffled.axis
        self.small_strides: list[tuple[int, int]] = []
        self.axes = {loop.axis: position for position, loop in enumerate(loops)}
        self.numbers = [loop.size for loop in loops]
        self.expressions: list[Expression] = []
        self.renumbered: dict[int, int] = {}

    def _number(self, value: int) -> int:
        half = 1 << (self.dtype.bits - 1)  # Under a mask, an offset may wrap around and back.
        self.numbers.append((value + half) % (2 * half) - half)
        return len(self.numbers) - 1

    def _factor(self, term: int, factor: int) -> int | None:
        if surely_equal(factor, 1):
            return None
        position = self._number(factor)
        if term == self._shuffled and not is_symbolic(factor) and factor in SMALL_STRIDES:
            self.small_strides.append((position, factor))
        return position

    def _size(self, value: int) -> int:
        self.expressions.append(Expression("number", self.dtype, (), self._number(value)))
        return len(self.expressions) - 1

    def rewrite(self, number: int, expression: Expression) -> None:
        op, dtype, _, attr = expression
        args = [self.renumbered[arg] for arg in expression.args if arg in self.renumbered]
        if op == "axis":
            if attr not in self.axes:  # It was merged into the next loop.
                return
            attr = self.axes[attr]
        elif op == "affine":
            attr = Coefficients(
                tuple(self._factor(term, f) for term, f in attr.terms if term in self.renumbered),
                None if surely_equal(attr.offset, 0) else self._number(attr.offset),
            )
        elif op in ("quotient", "modulo", "within", "checked"):
            attr, size = attr if op == "checked" else (None, attr)
            args.insert(1, self._size(size))
        self.renumbered[number] = len(self.expressions)
        self.expressions.append(Expression(op, dtype, tuple(args), attr))
