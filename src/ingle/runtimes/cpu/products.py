"""Matrix products by the templates: with packed weights, and with floats where they beat BLAS."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence

from ingle.compiler.kernel.epilogue import TENSORS
from ingle.compiler.kernel.templates.cpu import dots
from ingle.compiler.kernel.templates.cpu.packed import PackedMatrix
from ingle.compiler.kernel.templates.cpu.panels import Floats
from ingle.compiler.kernel.templates.cpu.tiles import RANK, Product
from ingle.compiler.kernel.templates.cpu.vectors import lanes_of
from ingle.compiler.layout import Layout
from ingle.core.dtypes import accumulator, float32
from ingle.core.shapes import Shape, contiguous_strides
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.runtime import Launch, Routine
from ingle.functions.quantized.matmul import coding_of, packed_matmul
from ingle.functions.quantized.packing import run_bytes
from ingle.ir.op import Call
from ingle.runtimes.cpu.passes import CpuTemplate, Operand, Steps

_NARROWEST = 16
_LEAST_PRODUCTS = 1 << 17, 1 << 20
"""In each matrix, and in all."""
_CACHE_PERIOD = 8192
_SHORTEST_DOT = 128
"""Below this, adding up a dot product's lanes costs too much of the time."""


def _suits_dots(rows: int, depth: int) -> bool:
    return rows <= dots.MOST_ROWS and (depth >= _SHORTEST_DOT or rows <= 4)


def _is_large(x: Shape, columns: int, less: Callable[[int, int], bool] = operator.lt) -> bool:
    """Whether a product is worth the template's set-up and its compilation."""
    *_, rows, depth = x
    if less(depth, _NARROWEST) or less(columns, _NARROWEST):
        return False
    work = rows * depth * columns, math.prod(x) * columns
    return not any(map(less, work, _LEAST_PRODUCTS))


def _crowds_the_cache(x: Layout | Operand, columns: int) -> bool:
    """Whether the left operand is transposed, with its lines all in a few of the cache's sets."""
    is_transposed = x.strides[-1] != 1
    return (
        is_transposed and x.strides[-1] * x.dtype.itemsize % _CACHE_PERIOD == 0 and columns >= 512
    )


class TiledMatmul(CpuTemplate):
    """It leaves small products to `library`."""

    serves_any_size = True
    _is_repeated = False

    def __init__(self, engine: Engine, call: Call, library: Routine) -> None:
        super().__init__(engine, call)
        self.library = library
        self.takes_epilogue = _is_large(call.inputs[0].shape, call.output.shape[-1], probably_less)

    @staticmethod
    def suits(engine: Engine, call: Call) -> bool:
        """It has been measured to match or beat OpenBLAS only with AVX-512."""
        return engine.runtime.target.mask_registers and call.output.ndim <= RANK + 2

    def in_a_loop(self) -> Routine:
        repeated = copy.copy(self)
        repeated._is_repeated = True
        return repeated

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous if position > 1 else self.library.accepts(position, layout)

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        x, y = layouts[:2]
        return (x.size * x.dtype.itemsize,) if _crowds_the_cache(x, y.shape[-1]) else ()

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        x, y = layouts[:2]
        is_worthwhile = _is_large(x.shape, y.shape[-1]) or (
            self._is_repeated and min(y.shape[-2:]) >= _NARROWEST
        )
        if len(self.epilogue) > 1 or is_worthwhile or self.scratch_for(layouts):
            return super().bind(layouts)
        return self.library.bind(layouts)

    def write(self, steps: Steps, *operands: Operand) -> None:
        x, y = operands
        (*batch, rows, depth), columns = x.shape, y.shape[-1]
        if _crowds_the_cache(x, columns):
            steps.copy(x, x := steps.temporary(x.shape, contiguous_strides(x.shape)))
        hook, buffers = Floats(x.dtype, y.strides[-1] != 1), (x.buffer, y.buffer)
        if (
            hook.is_transposed
            and x.strides[-1] == math.prod(batch) == 1
            and _suits_dots(rows, depth)
        ):
            steps.dots((rows, columns, depth), (x.strides[-2], y.strides[-1]), hook, buffers)
            return
        result = contiguous_strides((*batch, rows, columns))
        product = Product(
            rows=[(rows, x.strides[-2], columns)],
            inner=[(depth, x.strides[-1], y.strides[-2])],
            columns=columns,
            column_stride=y.strides[-1],
            batch=[(*axis, 0) for axis in zip(batch, x.strides, y.strides, result, strict=False)],
        )
        steps.multiply(product, hook, buffers)


class PackedMatmul(CpuTemplate):
    serves_any_size = takes_epilogue = True

    def __init__(self, engine: Engine, call: Call, matrix: PackedMatrix) -> None:
        super().__init__(engine, call)
        self.matrix = matrix

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return (layouts[0].size * float32.itemsize,) * layouts[0].dtype.is_half

    def write(self, steps: Steps, *operands: Operand) -> None:
        (x, codes, *_), matrix = operands, self.matrix
        rows, depth = math.prod(x.shape[:-1]), x.shape[-1]
        if x.dtype.is_half:
            flat = x._replace(shape=(rows * depth,), strides=(1,))
            steps.copy(flat, x := steps.temporary(flat.shape, flat.strides))
        buffers = [x.buffer, *(part.buffer for part in operands[1:])]
        height, length = codes.shape[0], codes.shape[1] * matrix.coding.form.per_byte
        columns = height if matrix.is_transposed else length
        if matrix.is_transposed and _suits_dots(rows, depth):
            steps.dots((rows, columns, depth), (depth, depth), matrix, buffers)
        else:
            steps.multiply(
                Product([(rows, depth, columns)], [(depth, 1, 0)], columns, 0), matrix, buffers
            )


@implements("plan", "cpu", packed_matmul)
def _packed_matmul(engine: Engine, call: Call) -> PackedMatmul | None:
    """It declines the few blocks that cut across vectors, for which dequantizing is fused."""
    x, coding, length = call.inputs[0], coding_of(call), call.attrs["shape"][1]
    form, lanes = coding.form, lanes_of(float32, engine.runtime.target)
    if accumulator(x.dtype) is not float32:
        return None
    is_transposed, is_ragged = call.attrs["transposed"], bool(length % lanes)
    if not is_transposed and probably_less(x.size, 4 * x.shape[-1]):
        return None  # A panel's short pieces of rows are slower to read than the fused kernel's.
    run = int(run_bytes(length // form.per_byte, coding.run, form)) if form.per_byte > 1 else 0
    extras = sum(each.op in (*TENSORS, "scalar") for each in call.attrs.get("epilogue", ()))
    has_global_scale = len(call.inputs) - extras > 1 + len(coding.plane_names) + len(coding.grids)
    matrix = PackedMatrix(coding, run, has_global_scale, x.dtype, is_transposed, is_ragged)
    is_one_block = is_ragged and bool(coding.block[-1] == length)
    return PackedMatmul(engine, call, matrix) if matrix.is_readable(lanes, is_one_block) else None
