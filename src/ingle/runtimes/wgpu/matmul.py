"""Chooses and launches the generated matmul kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.epilogue import no_epilogue
from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates import matmul
from ingle.compiler.kernel.templates.matmul import DEPTH, GROUP, RUN, SIDE, Product, Sizes
from ingle.compiler.kernel.templates.matmul_operands import Form
from ingle.compiler.layout import Layout, merged_axes
from ingle.core.dtypes import accumulator
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.runtime import Launch
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.ir import ops
from ingle.ir.op import Call

_SMALL_MATRIX = 1024
_FEW_COLUMNS = 8
"""With so few, a tile would be mostly padding, and neighbouring threads share loads anyway."""
_SHORTEST_PART = 256
_LONGEST_PART = 4096
"""A long inner axis is summed in parts (split-K): to fill the GPU, and to keep accuracy."""
_MOST_SCRATCH = 64 << 20
_FEWEST_PRODUCTS_TO_TUNE = 1 << 28
"""With fewer, timing from the host would measure the launch."""


class Addressing(NamedTuple):
    """An operand's form, and the parameters that `matmul_operands.Operand` takes."""

    form: Form
    numbers: Sequence[int]


def by_strides(layout: Layout, inner_axis: int) -> Addressing:
    batch = [(1, 0), (1, 0), *merged_axes(layout.shape[:-2], layout.strides[:-2])][-2:]
    line, step = layout.strides[-3 - inner_axis], layout.strides[inner_axis]
    along_inner = abs(step) <= abs(line)
    near, far = (step, line) if along_inner else (line, step)
    length = layout.shape[inner_axis if along_inner else -3 - inner_axis]
    is_regular = near == 1 and math.gcd(length, far, batch[0][1], batch[1][1]) % RUN == 0
    digits = (*batch, (1, line), (1, step))
    form = Form(layout.dtype, along_inner, layout.aligned and is_regular)
    return Addressing(form, [0, *(number for digit in digits for number in (*digit, 0))])


class TiledProduct(TemplateRoutine):
    """A matmul, unless a subclass gives other `extents` and `operands`."""

    def __init__(self, kernels: KernelCache, call: Call) -> None:
        super().__init__(kernels, call)
        self.dtype, (batch, rows, columns, inner) = call.inputs[0].dtype, self.extents()
        self.sizes, wanted = (
            Sizes(batch, rows, columns, inner, inner),
            self.target.parallelism // GROUP,
        )
        self.tiles = self._tiles(wanted)
        nbytes = self.call.output.size * accumulator(self.dtype).itemsize
        wanted *= 4 if rows <= SIDE else 1  # Few rows wait on memory, so they need more in flight.
        to_fill = min(wanted // self._groups(self.tiles[0], 1), inner // _SHORTEST_PART)
        parts = max(min(max(to_fill, ceil_div(inner, _LONGEST_PART)), _MOST_SCRATCH // nbytes), 1)
        self.sizes = self.sizes._replace(chunk=ceil_div(inner, parts * DEPTH) * DEPTH)
        self.parts = ceil_div(inner, self.sizes.chunk)
        self.scratch = (self.parts * nbytes,) if self.parts > 1 else ()

    def extents(self) -> tuple[int, int, int, int]:
        """The batch, rows, columns and inner axis."""
        *batch, rows, columns = self.call.output.shape
        return math.prod(batch), rows, columns, self.call.inputs[0].shape[-1]

    def operands(self, layouts: Sequence[Layout]) -> tuple[tuple[int, Addressing], ...]:
        """x and y, each with its position in the call."""
        return (0, by_strides(layouts[0], -1)), (1, by_strides(layouts[1], -2))

    def _tiles(self, wanted_groups: int) -> list[tuple[int, int]]:
        """Each thread's rows and columns, the likeliest best first. (0, 0) is no tiles."""
        _, rows, columns, _, _ = self.sizes
        is_big = min(rows, columns) > 4 * SIDE and 2 * self._groups((8, 8), 1) >= wanted_groups
        tiles = [(8, 8), (8, 4), (4, 8), (4, 4)][:: 1 if is_big else -1]
        tiles = [(1, 8), (1, 4)] if rows <= SIDE else tiles
        fits = [t for t in tiles if matmul.shared_bytes(self.dtype, t) <= self.target.shared_bytes]
        is_small = rows * columns <= _SMALL_MATRIX or columns <= _FEW_COLUMNS
        return fits if fits and not is_small else [(0, 0)]

    def _groups(self, tile: tuple[int, int], parts: int) -> int:
        batch, rows, columns, _, _ = self.sizes
        if tile == (0, 0):
            return ceil_div(parts * self.call.output.size, GROUP)
        return parts * batch * ceil_div(rows, SIDE * tile[0]) * ceil_div(columns, SIDE * tile[1])

    def passes(self, layouts: Sequence[Layout], tile: tuple[int, int] | None = None) -> list[Pass]:
        (x_at, x), (y_at, y), size = *self.operands(layouts), self.call.output.size
        tile, count, is_split = tile or self.tiles[0], len(layouts), self.parts > 1
        epilogue = self.call.attrs.get("epilogue") or no_epilogue(self.dtype)
        own = no_epilogue(accumulator(self.dtype)) if is_split else epilogue
        in_runs = self.sizes.columns % RUN == 0 and all(each.aligned for each in layouts[2:])
        product, finishing = Product(x.form, y.form, own, tile, in_runs), range(2, count + 1)
        numbers = [*x.numbers, *y.numbers, *self.sizes, *[self.parts * size] * (tile == (0, 0))]
        recipe = matmul.direct_kernel if tile == (0, 0) else matmul.tiled_kernel, product
        grid = Geometry(self._groups(tile, self.parts), GROUP)
        if not is_split:
            return [Pass(recipe, grid, (x_at, y_at, *finishing), numbers, takes_scalars=True)]
        adding, sizes = (
            Geometry(ceil_div(size, GROUP), GROUP),
            (size, self.parts * size, self.sizes.columns),
        )
        return [
            Pass(recipe, grid, (x_at, y_at, count + 1), numbers),
            Pass((matmul.total_kernel, epilogue), adding, (count + 1, *finishing), sizes, True),
        ]

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        if (work := math.prod(self.sizes[:4])) < _FEWEST_PRODUCTS_TO_TUNE:
            return super().bind(layouts)
        forms = tuple(each.form for _, each in self.operands(layouts))
        kind = forms, tuple(self.tiles), *(size.bit_length() for size in self.sizes)
        bind = functools.partial(self.launch_of, layouts)
        candidates = [functools.partial(bind, self.passes(layouts, tile)) for tile in self.tiles]
        return self.kernels.autotuner.launch(kind, work, candidates)


class GeneratedMatmul(TiledProduct):
    takes_epilogue = True

    def accepts(self, position: int, layout: Layout) -> bool:
        if position > 1:
            return layout.is_contiguous
        return len(merged_axes(layout.shape[:-2], layout.strides[:-2])) <= 2


@implements("plan", "wgpu", ops.matmul)
def _matmul(engine: Engine, call: Call) -> GeneratedMatmul:
    return GeneratedMatmul(engine.kernels, call)
