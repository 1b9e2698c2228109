"""What cuDNN's routines have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ingle.compiler.layout import Layout, layout_of
from ingle.core.shapes import Shape
from ingle.core.symbolic import example
from ingle.device.settings import Settings
from ingle.engine.engine import Engine
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call
from ingle.runtimes.cuda.cudnn.library import Cudnn, cudnn_for
from ingle.runtimes.cuda.cudnn.problem import Problem, strides_in

MOST_ELEMENTS = (1 << 31) - 1
"""Many of cuDNN's kernels index in 32 bits."""


class CudnnRoutine(Routine):
    def __init__(self, library: Cudnn, call: Call, settings: Settings) -> None:
        self.name = f"cudnn_{call.op.name}"
        self.library, self.call, self.settings = library, call, settings

    @classmethod
    def suits(cls, call: Call) -> bool:
        """The conditions that can be checked without loading cuDNN."""
        return all(0 < spec.size <= MOST_ELEMENTS for spec in (*call.inputs, *call.outputs))

    @classmethod
    def build(cls, engine: Engine, call: Call) -> Routine | None:
        """A routine if cuDNN has an algorithm for this GPU, given the preferred layouts."""
        library = cudnn_for(engine.runtime)
        if library is None:
            return None
        call = example(call)  # A generic plan builds it again for each size.
        routine = cls(library, call, engine.settings)
        layouts = [
            layout_of(shape, strides_in(routine.input_order(position), shape), dtype, True, True)
            for position, (shape, dtype, _) in enumerate(call.inputs)
        ]
        return routine if library.supports(routine.problem(layouts)) else None

    @abstractmethod
    def input_order(self, position: int) -> Shape: ...

    @abstractmethod
    def problem(self, layouts: Sequence[Layout]) -> Problem: ...

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return (self.library.plan(self.problem(layouts)).workspace_bytes,)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        return self.library.plan(self.problem(layouts)).launch
