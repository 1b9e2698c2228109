"""Chooses and launches the generated matmul kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ingle.compiler.kernel import matmul
from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.matmul import DEPTH, GROUP, RUN, SIDE, Form, Strides
from ingle.compiler.layout import Layout, merged_axes
from ingle.core.symbolic import example
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.kernel_cache import Recipe
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir import ops
from ingle.ir.op import Call

_SMALL_MATRIX = 1024
_FEW_COLUMNS = 8
"""With so few, a tile would be mostly padding, and neighbouring threads share loads anyway."""
_SHORTEST_PART = 256
_LONGEST_PART = 4096
"""A long inner axis is summed in parts (split-K): to fill the GPU, and to keep accuracy."""
_MOST_SCRATCH = 64 << 20


def _strides(layout: Layout, inner_axis: int) -> Strides[int]:
    batch = [(1, 0), (1, 0), *merged_axes(layout.shape[:-2], layout.strides[:-2])]
    (_, outer), (period, within) = batch[-2:]
    line, step = layout.strides[-3 - inner_axis], layout.strides[inner_axis]
    return Strides(outer, period, within, line, step)


def _form(layout: Layout, inner_axis: int) -> Form:
    outer, _, within, line, step = _strides(layout, inner_axis)
    along_inner = abs(step) <= abs(line)
    near, far = (step, line) if along_inner else (line, step)
    length = layout.shape[inner_axis if along_inner else -3 - inner_axis]
    is_regular = near == 1 and math.gcd(length, far, outer, within) % RUN == 0
    return Form(along_inner, layout.aligned and is_regular)


@implements("plan", "wgpu", ops.matmul)
class GeneratedMatmul(Routine):
    name = "matmul"

    def __init__(self, engine: Engine, call: Call) -> None:
        runtime, call = engine.runtime, example(call)
        self._kernels, self._result = engine.kernels, call.output
        *batch, rows, columns = call.output.shape
        inner, wanted = call.inputs[0].shape[-1], runtime.target.parallelism // GROUP
        self._sizes = matmul.Sizes(math.prod(batch), rows, columns, inner, inner)
        self._per_thread = self._choose_tile(runtime.target.shared_bytes, wanted)
        to_fill = min(wanted // self._groups(self._per_thread, 1), inner // _SHORTEST_PART)
        parts = max(to_fill, ceil_div(inner, _LONGEST_PART))
        parts = max(min(parts, _MOST_SCRATCH // call.output.nbytes), 1)
        self._sizes = self._sizes._replace(chunk=ceil_div(inner, parts * DEPTH) * DEPTH)
        self._parts = ceil_div(inner, self._sizes.chunk)
        self.scratch = (self._parts * call.output.nbytes,) if self._parts > 1 else ()

    def _choose_tile(self, shared_bytes: int, wanted_groups: int) -> int:
        """The side of each thread's square, or 0 for no tiles."""
        _, rows, columns, _, _ = self._sizes
        fits = [n for n in (4, 8) if matmul.shared_bytes(self._result.dtype, n) <= shared_bytes]
        if rows * columns <= _SMALL_MATRIX or columns <= _FEW_COLUMNS or not fits:
            return 0
        is_big = min(rows, columns) > 4 * SIDE and 2 * self._groups(8, 1) >= wanted_groups
        return fits[-1] if is_big else fits[0]

    def _groups(self, per_thread: int, parts: int) -> int:
        batch, rows, columns, _, _ = self._sizes
        if not per_thread:
            return ceil_div(parts * self._result.size, GROUP)
        side = SIDE * per_thread
        return parts * batch * ceil_div(rows, side) * ceil_div(columns, side)

    def accepts(self, position: int, layout: Layout) -> bool:
        return len(merged_axes(layout.shape[:-2], layout.strides[:-2])) <= 2

    def _launcher(self, recipe: Recipe, groups: int, numbers: Sequence[int]) -> Launch:
        loaded, source = self._kernels.get(recipe)
        self.source = self.source or source
        return self._kernels.runtime.launcher(loaded, Geometry(groups, GROUP), numbers)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (x, y), dtype, size = layouts, self._result.dtype, self._result.size
        numbers = [*self._sizes, *_strides(x, -1), *_strides(y, -2)]
        groups = self._groups(self._per_thread, self._parts)
        if self._per_thread:
            tiling = matmul.Tiling(dtype, self._per_thread, _form(x, -1), _form(y, -2))
            multiply = self._launcher((matmul.tiled_kernel, tiling), groups, numbers)
        else:
            numbers.append(self._parts * size)
            multiply = self._launcher((matmul.direct_kernel, dtype), groups, numbers)
        if self._parts == 1:
            return multiply
        sizes = (size, self._parts * size)
        add_up = self._launcher((matmul.total_kernel, dtype), ceil_div(size, GROUP), sizes)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            left, right, result, parts = buffers
            multiply((left, right, parts), ())
            add_up((parts, result), ())

        return launch
