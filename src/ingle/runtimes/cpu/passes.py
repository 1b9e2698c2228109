"""What the routines of the CPU templates share: their passes, scratch buffers and epilogues."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.epilogue import TENSORS, Epilogue, no_epilogue
from ingle.compiler.kernel.templates.cpu.copies import Copy, strided_copy
from ingle.compiler.kernel.templates.cpu.dots import UNIT, Dots, Matrix, dot_products, tile_rows
from ingle.compiler.kernel.templates.cpu.tiles import (
    Hook,
    Product,
    Tiling,
    panel_vectors,
    tiled_product,
)
from ingle.compiler.layout import Layout
from ingle.core.dtypes import DType, accumulator
from ingle.core.shapes import Shape
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.ir.op import Call


class Operand(NamedTuple):
    """Strided elements in the buffer at some position among a routine's."""

    buffer: int
    shape: Shape
    strides: Shape
    dtype: DType


class CpuTemplate(TemplateRoutine):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine.kernels, call)
        self.attrs = self.call.attrs
        self.epilogue: Epilogue = self.attrs.get("epilogue") or no_epilogue(call.output.dtype)
        self.dtype = accumulator(self.epilogue[0].dtype)
        """What it calculates in."""
        self.extras = sum(each.op in TENSORS for each in self.epilogue)
        self.has_scalars = any(each.op == "scalar" for each in self.epilogue)
        if len(self.epilogue) > 1:
            ops = dict.fromkeys(each.op for each in self.epilogue if each.args)
            self.name = "_".join([self.name, *ops][:8])

    @abstractmethod
    def write(self, steps: Steps, *operands: Operand) -> None:
        """Add the passes for these operands, which leave out the epilogue's."""

    def _steps(self, layouts: Sequence[Layout]) -> Steps:
        steps, own = Steps(self, len(layouts)), layouts[: len(layouts) - self.extras]
        self.write(steps, *(Operand(i, x.shape, x.strides, x.dtype) for i, x in enumerate(own)))
        return steps

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        return self._steps(layouts).passes

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return tuple(self._steps(layouts).scratch)


class Steps:
    """Collects a routine's passes, and the scratch buffers that they use."""

    def __init__(self, routine: CpuTemplate, result: int) -> None:
        self.routine, self.target, self.result = routine, routine.target, result
        self.epilogue_buffers = range(result - routine.extras, result + 1)
        self.passes: list[Pass] = []
        self.scratch: list[int] = []

    def temporary(self, shape: Shape, strides: Shape) -> Operand:
        dtype = self.routine.dtype
        self.scratch.append(max(map(math.prod, zip(shape, strides, strict=True))) * dtype.itemsize)
        return Operand(self.result + len(self.scratch), shape, strides, dtype)

    def copy(self, source: Operand, target: Operand, start: int = 0, parts: int = 1) -> None:
        """To the corner of `target` at offset `start`. `parts` dense sources are added up."""
        axes = list(zip(source.shape, source.strides, target.strides, strict=True))
        copy = Copy(axes, start, parts, math.prod(source.shape))
        copying, geometry, numbers = copy.launch(source.dtype, target.dtype)
        buffers = source.buffer, target.buffer
        self.passes.append(Pass((strided_copy, copying), geometry, buffers, numbers))

    def fill(self, target: Operand, start: int = 0) -> None:
        """With zeros."""
        axes = list(zip(target.shape, target.strides, target.strides, strict=True))
        copying, geometry, numbers = Copy(axes, start).launch(None, target.dtype)
        self.passes.append(Pass((strided_copy, copying), geometry, [target.buffer], numbers))

    def dots(
        self,
        sizes: tuple[int, int, int],
        strides: tuple[int, int],
        matrix: Matrix,
        operands: Sequence[int],
    ) -> None:
        """Through the epilogue into the result. `sizes` are its rows and columns, and the depth."""
        (rows, _, depth), routine = sizes, self.routine
        tile = tile_rows(rows, self.target)
        dots = Dots(routine.dtype, tile, bool(depth % UNIT), matrix, routine.epilogue)
        geometry, numbers = dots.launch(*sizes, strides, self.target)
        buffers = [*operands, *self.epilogue_buffers]
        self.passes.append(
            Pass((dot_products, dots), geometry, buffers, numbers, routine.has_scalars)
        )

    def multiply(
        self,
        product: Product,
        hook: Hook,
        operands: Sequence[int],
        into: Operand | None = None,
        term: str = "product",
    ) -> None:
        """Through the epilogue into the result, or else into a temporary."""
        routine = self.routine
        epilogue = no_epilogue(into.dtype) if into else routine.epilogue
        vectors = panel_vectors(product.columns, routine.dtype, self.target)
        tiling = Tiling("tiled_product", routine.dtype, vectors, hook, epilogue, term)
        geometry, numbers = product.launch(tiling, self.target)
        buffers = [*operands, *([into.buffer] if into else self.epilogue_buffers)]
        takes_scalars = routine.has_scalars and not into
        self.passes.append(Pass((tiled_product, tiling), geometry, buffers, numbers, takes_scalars))
