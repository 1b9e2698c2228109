"""From a step's numbers to its launch, for fused kernels and for routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.fused import fused_kernel, loops_for
from ingle.compiler.kernel.program import LoopProgram
from ingle.compiler.layout import Layout
from ingle.engine.kernel_cache import Compiled, KernelCache, Recipe
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine, Runtime
from ingle.ir.op import Call


class KernelLauncher:
    def __init__(self, kernels: KernelCache, program: LoopProgram) -> None:
        self.recipe: Recipe = (fused_kernel, program)
        self._kernels, self._program = kernels, program
        self._geometry = loops_for(kernels.runtime.target).geometry
        self._compiled: Compiled | None = None
        """Kept, since hashing a program takes longer than binding it."""

    def bind(self, numbers: tuple[int, ...], layouts: Sequence[Layout]) -> Launch:
        runtime, program = self._kernels.runtime, self._program
        self._compiled = self._compiled or self._kernels.get(self.recipe)
        sizes = numbers[: program.kept + program.reduced]
        geometry, extra = self._geometry(program, sizes, runtime.target)
        launch = runtime.launcher(self._compiled.loaded, geometry, numbers + extra)
        return runtime.reading(launch, layouts) if layouts else launch

    def source(self, *arguments: Any) -> str:
        return self._kernels.get(self.recipe).source


class RoutineLauncher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def bind(self, routine: Routine, layouts: Sequence[Layout], offsets: Sequence[int]) -> Launch:
        launch = self._runtime.reading(routine.bind(layouts), layouts)
        if not any(offsets):
            return launch

        def moved(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            windows = [each.window(offset) for each, offset in zip(buffers, offsets, strict=False)]
            launch([*windows, *buffers[len(offsets) :]], scalars)

        return moved

    def source(self, routine: Routine, *rest: Any) -> str:
        return routine.source


def resized_routine(
    find: Callable[[Call], Any], model: Routine, call: Call, layouts: Sequence[Layout]
) -> Routine:
    """The routine for `call`, if it can take the place that was planned for `model`."""
    routine: Routine = find(call)
    if (
        type(routine) is not type(model)
        or not all(map(routine.accepts, range(len(layouts)), layouts))
        or any(routine.output_order(i) != model.output_order(i) for i in range(len(call.outputs)))
    ):
        raise ValueError("these sizes take another routine")
    return routine


def scratch_sizes(routine: Routine, layouts: Sequence[Layout], count: int) -> tuple[int, ...]:
    sizes = routine.scratch_for(layouts)
    if len(sizes) != count:
        raise ValueError("these sizes take other scratch buffers")
    return sizes
