"""A routine that is written as a list of launches on contiguous operands."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.spans import THREADS, clear_kernel
from ingle.compiler.layout import Layout
from ingle.core.dtypes import DType, index_dtype
from ingle.engine.engine import Engine
from ingle.engine.kernel_cache import Recipe
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.ir.op import Call

_OVERRUN = 1 << 20


def indexing(*sizes: int) -> DType:
    """The dtype of positions in buffers of these sizes. A kernel may count past their ends."""
    return index_dtype(max(sizes) + _OVERRUN)


class Launches(TemplateRoutine):
    """Buffers are known by their positions: the tensor operands, the results, then scratch."""

    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine.kernels, call)
        self._passes: list[Pass] = []
        self._given = sum(not spec.scalar for spec in call.inputs) + len(call.outputs)
        self.write(*range(self._given))

    @abstractmethod
    def write(self, *buffers: int) -> None:
        """Call `launch` for each pass."""

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        return self._passes

    def temporary(self, dtype: DType, count: int) -> int:
        self.scratch = (*self.scratch, max(count, 1) * dtype.itemsize)
        return self._given + len(self.scratch) - 1

    def zeros(self, dtype: DType, count: int) -> int:
        buffer, recipe = self.temporary(dtype, count), (clear_kernel, (dtype, indexing(count)))
        self.launch(recipe, ceil_div(count, THREADS), [buffer], [count])
        return buffer

    def launch(
        self,
        recipe: Recipe,
        geometry: Geometry | int,
        buffers: Sequence[int | None],
        numbers: Sequence[Any],
        takes_scalars: bool = False,
    ) -> None:
        """An integer is a count of groups of `THREADS`. A buffer that is `None` is left out."""
        geometry = geometry if isinstance(geometry, Geometry) else Geometry(geometry, THREADS)
        used = [each for each in buffers if each is not None]
        if geometry.groups:
            self._passes.append(Pass(recipe, geometry, used, numbers, takes_scalars))
