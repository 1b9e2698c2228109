"""The one kernel behind elementwise ops, reductions, scans, gathers and scatters.

A row's reductions run in passes: each pass walks the row once, for all those that depend only on
earlier passes. What varies along the row is computed again in each pass that needs it.
"""

from __future__ import annotations

from collections.abc import Iterable

from ingle.compiler.kernel.builder import Builder, Register, Variable
from ingle.compiler.kernel.cpu_loops import CpuLoops
from ingle.compiler.kernel.elementwise import COMBINERS, Join, start_of
from ingle.compiler.kernel.evaluator import Evaluator
from ingle.compiler.kernel.gpu_loops import GpuLoops
from ingle.compiler.kernel.halves import rounded
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.loops import Loops
from ingle.compiler.kernel.program import LoopProgram, Store
from ingle.compiler.kernel.target import Target


def loops_for(target: Target) -> type[Loops]:
    return GpuLoops if target.is_gpu else CpuLoops


def fused_kernel(program: LoopProgram, target: Target) -> Kernel:
    builder = Builder(program.name, target)
    loops = loops_for(target)(Evaluator(builder, program))
    passes = _Passes(program, loops)
    for row in loops.kept():
        passes.write(row)
    return builder.kernel


class _Passes:
    def __init__(self, program: LoopProgram, loops: Loops) -> None:
        self.program, self.loops, self.builder = program, loops, loops.builder
        self.varies = program.varies_along_rows()
        self.ready: list[int] = []
        """For each expression, how many passes must have run before it."""
        for op, _, args, _ in program.expressions:
            self.ready.append(max((self.ready[arg] for arg in args), default=0) + (op == "reduce"))

    def write(self, row: Evaluator) -> None:
        expressions = self.program.expressions
        for number in range(max(self.ready) + 1):
            row.prepare(
                i for i, ready in enumerate(self.ready) if ready == number and not self.varies[i]
            )
            reductions = [
                i
                for i, each in enumerate(expressions)
                if each.op in ("reduce", "scan") and self.ready[each.args[0]] == number
            ]
            stores = [s for s in self._stores(True) if self.ready[s.value] == number]
            # An index is checked even if no value depends on it, as when it picks from a constant.
            checks = [
                i
                for i, each in enumerate(expressions)
                if each.op == "checked" and self.varies[i] and self.ready[i] == number
            ]
            if reductions or stores or checks:
                self._write_pass(row, reductions, stores, checks)
        for _ in self.loops.once_per_row() if self.program.along_reduced else (None,):
            for store in self._stores(False):
                row.store(store)

    def _stores(self, along_row: bool) -> list[Store]:
        """The stores inside the loop along a row, or else those that run once per row."""
        return [
            store
            for store in self.program.stores
            if along_row == (self.varies[store.position] or self._repeats(store))
        ]

    def _repeats(self, store: Store) -> bool:
        return self.varies[store.value] or bool(store.combine and self.program.reduced)

    def _write_pass(
        self, row: Evaluator, reductions: list[int], stores: list[Store], checks: list[int]
    ) -> None:
        program = self.program
        widths = {program.lanes, 1} if program.along_reduced else {row.lanes}
        accumulators = {i: {lanes: self._start(i, lanes) for lanes in widths} for i in reductions}
        for point in self.loops.reduced(row):
            for i in reductions:
                op, dtype, (arg,), combine = program.expressions[i]
                point.prepare(self._ancestry([arg]))
                total = accumulators[i][point.lanes]
                pair = total.get(), point.value(arg)
                # With the total second, an extreme's test for NaN needn't wait for it.
                joined = COMBINERS[combine](*(pair if op == "scan" else pair[::-1]))
                total.set(point.mask.select(joined, total.get()) if point.mask else joined)
                if op == "scan":
                    point.known[i] = rounded(joined, dtype)
            point.prepare(self._ancestry([*checks, *(store.value for store in stores)]))
            for store in stores:
                point.store(store)
        for i in reductions:
            op, dtype, _, combine = program.expressions[i]
            if op == "reduce":
                row.known[i] = rounded(self._finish(combine, accumulators[i].values()), dtype)

    def _start(self, number: int, lanes: int) -> Variable:
        _, dtype, _, combine = self.program.expressions[number]
        return self.builder.variable(start_of(self.builder, combine, dtype), lanes)

    def _finish(self, combine: str, parts: Iterable[Variable]) -> Register:
        first, *others = (part.get() for part in parts)
        if not self.program.along_reduced:
            return first
        join = COMBINERS[combine]
        total = _across_lanes(join, first)
        for other in others:
            total = join(total, _across_lanes(join, other))
        return self.loops.across_threads(combine, total)

    def _ancestry(self, wanted: Iterable[int]) -> list[int]:
        """These expressions and the row-varying ones that they need, in ascending order."""
        needed = set(wanted)
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed and self.varies[number]:
                needed.update(self.program.expressions[number].args)
        return sorted(needed)


def _across_lanes(join: Join, value: Register) -> Register:
    while value.lanes > 1:
        half = value.lanes // 2
        value = join(value.part(0, half), value.part(half, half))
    return value
