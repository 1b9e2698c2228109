"""Emits a program's expressions as kernel IR, at one point of its loops."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ingle.compiler.kernel import elementwise
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, rounded, to_memory
from ingle.compiler.kernel.program import Expression, LoopProgram, Store
from ingle.compiler.kernel.strided import load_strided, store_interleaved
from ingle.compiler.kernel.target import LINE_BYTES
from ingle.core import dtypes

_AHEAD = 4096
"""In bytes."""


class Span(NamedTuple):
    """The positions along the vector axis that one thread works on at once."""

    first: Register
    lanes: int = 1
    step: Register | None = None
    """The distance between lanes, if they aren't neighbours."""
    mask: Register | None = None
    """Which lanes are inside the axis, if some may not be."""


class Ramp(NamedTuple):
    """An index with a small, known step from lane to lane, so that an access needs no gather."""

    first: Register
    step: int = 1


class _Copies(NamedTuple):
    """The copies of an unrolled body, whose stores wait for each other if they interleave."""

    axis: int
    size: int
    waiting: dict[Store, list[Register]]


Index: TypeAlias = Register | Ramp


def and_masks(first: Register | None, second: Register | None) -> Register | None:
    return first & second if first and second else first or second


class Evaluator:
    """Memoizes the values that are in scope. `at` gives the evaluator for a nested block."""

    def __init__(self, builder: Builder, program: LoopProgram) -> None:
        self.builder, self.program = builder, program
        written = {store.buffer for store in program.stores}
        flags = {each.attr[0] for each in program.expressions if each.op == "checked"}
        self.buffers = [
            builder.buffer(memory_dtype(dtype), number in written or number in flags)
            for number, dtype in enumerate(program.buffers)
        ]
        for number in flags:
            self.buffers[number].is_flag = True
        for result, inputs in program.overwritable().items():
            for number in inputs:
                self.buffers[number].may_overlap = self.buffers[result].may_overlap = True
        self.scalars = [builder.parameter(dtypes.accumulator(dtype)) for dtype in program.scalars]
        self.numbers = [builder.parameter(program.index_dtype) for _ in range(program.numbers)]
        for position, number in program.fixed:
            self.numbers[position] = builder.constant(number, program.index_dtype)
        self.known: dict[int, Index] = {}
        self._axes: dict[int, Index] = {}
        self.lanes = 1
        self.mask: Register | None = None
        self._copies: _Copies | None = None

    def at(self, axes: Iterable[tuple[int, Register]] = (), span: Span | None = None) -> Evaluator:
        inner = copy.copy(self)
        inner.known, inner._axes = dict(self.known), {**self._axes, **dict(axes)}
        if span:
            inner.lanes, inner.mask = span.lanes, span.mask
            position: Index = Ramp(span.first) if span.lanes > 1 else span.first
            if span.step:
                position = self.builder.ramp(span.first.dtype, span.lanes) * span.step + span.first
            inner._axes[self.program.vector_axis] = position
        return inner

    def unrolled(self, axis: int) -> Iterator[Evaluator]:
        """An evaluator for each position along an axis of a fixed size, all in this block."""
        size = self.numbers[axis]
        copies = _Copies(axis, size.constant, {})
        for position in range(copies.size):
            inner = self.at([(axis, size.like(position))])
            inner._copies = copies
            yield inner

    def value(self, number: int) -> Register:
        return self._expanded(self._index(number))

    def prepare(self, numbers: Iterable[int]) -> None:
        """Evaluate these now. In ascending order, that keeps the recursion shallow."""
        for number in numbers:
            self._index(number)

    def prefetch(self, axis: int, rows: Register, columns: Register) -> None:
        """Fetch what the vector loads will read further along `axis` and along the vector axis."""
        for op, dtype, args, buffer in self.program.expressions:
            factors = self.program.factors(args[0]) if op == "load" else {}
            if (stride := factors.get(axis)) is None or factors.get(self.program.vector_axis, 0):
                continue
            if isinstance(index := self._index(args[0]), Ramp):
                ahead = index.first + self.numbers[stride] * rows + columns
                for line in range(0, self.lanes, LINE_BYTES // dtype.itemsize):
                    self.builder.prefetch(self.buffers[buffer], ahead + line)

    def _expanded(self, index: Index) -> Register:
        if not isinstance(index, Ramp):
            return index
        ramp = self.builder.ramp(index.first.dtype, self.lanes)
        return (ramp if index.step == 1 else ramp * index.step) + index.first

    def _spread(self, value: Register) -> Register:
        return self.builder.spread(value, self.lanes)

    def _index(self, number: int) -> Index:
        if number not in self.known:
            self.known[number] = self._evaluate(self.program.expressions[number])
        return self.known[number]

    def _evaluate(self, expression: Expression) -> Index:
        op, dtype, args, attr = expression
        match op:
            case "axis":
                return self._axes[attr]
            case "number":
                return self.numbers[int(attr)]
            case "scalar":
                return rounded(self.scalars[attr], dtype)
            case "affine":
                return self._affine(expression)
            case "quotient" | "modulo":
                index, size = (self.value(arg).unsigned() for arg in args)
                return self._divided(op, index, size).bitcast(dtype)
            case "within":
                return self._within(self._index(args[0]), self.value(args[1]))
            case "load":
                mask = self.value(args[1]) if len(args) > 1 else None
                return self._load(attr, self._index(args[0]), mask)
            case "checked":
                return self._checked(expression)
        source = self.program.expressions[args[0]].dtype
        return elementwise.compute(op, [self.value(arg) for arg in args], source, dtype)

    def _divided(self, op: str, index: Register, size: Register) -> Register:
        if self.builder.target.is_gpu or index.lanes == 1 or index.dtype.bits > 32:
            return index / size if op == "quotient" else index % size
        # No CPU divides vectors of integers. The half keeps this exact, despite its roundings.
        real = (index.to(dtypes.float64) + 0.5) * (1 / size.to(dtypes.float64))
        quotient = real.to(index.dtype)
        return quotient if op == "quotient" else index - quotient * size

    def _affine(self, expression: Expression) -> Index:
        factors, offset = expression.attr
        terms = [] if offset is None else [self.numbers[offset]]
        step = 0
        for arg, factor in zip(expression.args, factors, strict=True):
            term = self._index(arg)
            known = 1 if factor is None else self.numbers[factor].constant
            if isinstance(term, Ramp) and known:
                step += term.step * known
                term = term.first
            term = self._expanded(term)
            terms.append(term if factor is None else term * self.numbers[factor])
        terms.sort(key=lambda term: term.lanes)
        total: Register = functools.reduce(operator.add, terms or [self.numbers[0].like(0)])
        if not step:
            return total
        return Ramp(total, step) if total.lanes == 1 else self._expanded(Ramp(total, step))

    def _within(self, index: Index, size: Register) -> Register:
        if isinstance(index, Ramp) and self.program.aligned:
            index = index.first  # All lanes are on the same side of the edge.
        return self._expanded(index).unsigned() < size.unsigned()

    def _load(self, buffer: int, index: Index, mask: Register | None) -> Register:
        source, target = self.buffers[buffer], self.builder.target
        if isinstance(index, Ramp):
            if mask and mask.lanes > 1 and self.program.along_reduced and not target.is_gpu:
                # A long padded sum. AMD's processors don't prefetch for masked loads.
                self.builder.prefetch(source, index.first + _AHEAD // source.dtype.itemsize)
            # A scalar loop mask only discards the result. The address is valid, so load unmasked.
            mask = and_masks(mask, self.mask) if self.mask and self.mask.lanes > 1 else mask
            if index.step == 1:
                raw = self.builder.load(source, index.first, mask, self.lanes)
            elif mask and mask.lanes > 1 and not target.mask_registers:
                raw = self.builder.load(source, self._expanded(index), mask)
            else:
                raw = load_strided(source, index.first, index.step, self.lanes, mask)
        else:
            if index.lanes > 1 or (mask and mask.lanes > 1):
                mask = and_masks(mask, self.mask)
            # The lanes may share one element. Those outside the mask then discard it.
            mask = mask.any() if mask and index.lanes == 1 else mask
            raw = self.builder.load(source, index, mask)
        return from_memory(raw, self.program.buffers[buffer])

    def _checked(self, expression: Expression) -> Register:
        given, size, *masks = (self.value(arg) for arg in expression.args)
        itemsize = max(given.dtype.itemsize, size.dtype.itemsize)
        given = given.to(dtypes.sized(given.dtype.kind, itemsize))
        limit = size.to(given.dtype)
        is_signed, (flag, wraps) = given.dtype.kind == "signed", expression.attr
        wrapped = (given < 0).select(given + limit, given) if is_signed and wraps else given
        inside = wrapped.unsigned() < limit.unsigned()
        bad = functools.reduce(operator.and_, masks, ~inside)
        bad = bad & self.mask if self.mask and bad.lanes > 1 else bad
        with self.builder.when(bad.any()):
            # An index that is out of range is never 0, so 0 can mean that all is well.
            shown = (given.at_least(-(2**31)) if is_signed else given).at_most(2**31 - 1)
            first = self.builder.spread(size.like(0), bad.lanes)
            self.builder.store(self.buffers[flag], first, shown.to(dtypes.int32), bad)
        return inside.select(wrapped, 0).to(size.dtype)

    def store(self, store: Store) -> None:
        buffer, dtype = self.buffers[store.buffer], self.program.buffers[store.buffer]
        index, value = self._index(store.position), self._spread(self.value(store.value))
        is_atomic = (store.combine, dtype) in self.builder.target.atomics
        if is_atomic and not self.program.reduced:
            where = self._spread(self._expanded(index))
            self.builder.store(buffer, where, value, self.mask, store.combine)
            return
        if store.combine:
            combine = elementwise.COMBINERS["sum" if store.combine == "add" else store.combine]
            value = combine(self._load(store.buffer, index, None), value)
        mask = functools.reduce(and_masks, map(self.value, store.mask), self.mask)
        value = to_memory(value, dtype)
        if isinstance(index, Ramp) and index.step == 1:
            self.builder.store(buffer, index.first, value, mask)
        elif isinstance(index, Ramp) and (copies := self._interleaving(store, index.step)):
            (parts := copies.waiting.setdefault(store, [])).append(value)
            if len(parts) == copies.size:
                store_interleaved(buffer, index.first - (copies.size - 1), parts, mask)
        else:
            self.builder.store(buffer, self._spread(self._expanded(index)), value, mask)

    def _interleaving(self, store: Store, step: int) -> _Copies | None:
        """The unrolled copies, if between them they fill the gaps of a store with this step."""
        copies = self._copies
        if not copies or copies.size != step or store.combine or self.mask:
            return None
        is_adjacent = (copies.axis, None) in self.program.factors(store.position).items()
        return copies if is_adjacent else None
