"""What cuDNN's routines have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ingle.compiler.layout import Layout, layout_of
from ingle.core.shapes import Shape
from ingle.device.settings import Settings
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call
from ingle.runtimes.cuda.cudnn.problem import Problem, strides_in

if TYPE_CHECKING:
    from ingle.runtimes.cuda.cudnn.library import Cudnn

MOST_ELEMENTS = (1 << 31) - 1
"""Many of cuDNN's kernels index in 32 bits."""


class CudnnRoutine(Routine):
    def __init__(self, library: Cudnn, call: Call, settings: Settings) -> None:
        self.name = f"cudnn_{call.op.name}"
        self.library, self.call, self.settings = library, call, settings

    @classmethod
    def suits(cls, call: Call) -> bool:
        """What can be told without loading cuDNN."""
        return all(0 < spec.size <= MOST_ELEMENTS for spec in (*call.inputs, *call.outputs))

    @abstractmethod
    def input_order(self, position: int) -> Shape: ...

    @abstractmethod
    def problem(self, layouts: Sequence[Layout]) -> Problem: ...

    def is_supported(self) -> bool:
        """Whether cuDNN has an algorithm for this GPU, given operands in the preferred order."""
        layouts = [
            layout_of(shape, strides_in(self.input_order(position), shape), dtype, True, False)
            for position, (shape, dtype, _) in enumerate(self.call.inputs)
        ]
        return self.library.supports(self.problem(layouts))

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return (self.library.plan(self.problem(layouts)).workspace_bytes,)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        return self.library.plan(self.problem(layouts)).launch
