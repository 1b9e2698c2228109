"""Routines that launch kernels from the templates in `compiler/kernel/templates/`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.layout import Layout
from ingle.core.symbolic import example
from ingle.engine.kernel_cache import KernelCache, Recipe
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call


class Pass(NamedTuple):
    """One launch of a template's kernel."""

    recipe: Recipe
    geometry: Geometry
    buffers: Sequence[int]
    """The kernel's buffers, as positions among the tensor operands, the results, then scratch."""
    numbers: Sequence[Any] = ()
    takes_scalars: bool = False
    """The kernel's parameters start with the call's scalar operands, ahead of `numbers`."""


class TemplateRoutine(Routine):
    """A subclass lists its passes, and sets `scratch` or overrides `scratch_for`.

    Its `call` has concrete sizes. A generic plan builds the routine again for each size, and needs
    the same number of scratch buffers each time. Scratch memory isn't cleared.
    """

    def __init__(self, kernels: KernelCache, call: Call) -> None:
        self.kernels, self.call, self.target = kernels, example(call), kernels.runtime.target
        self.name = call.op.name

    @abstractmethod
    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]: ...

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        return self.launch_of(layouts, self.passes(layouts))

    def launch_of(self, layouts: Sequence[Layout], passes: Sequence[Pass]) -> Launch:
        runtime = self.kernels.runtime
        self.kernels.warm(each.recipe for each in passes)
        compiled = [self.kernels.get(each.recipe) for each in passes]
        self.source = "\n".join(dict.fromkeys(each.source for each in compiled))
        steps = [
            (runtime.launcher(code.loaded, geometry, tuple(numbers)), list(used), takes_scalars)
            for code, (_, geometry, used, numbers, takes_scalars) in zip(
                compiled, passes, strict=True
            )
        ]
        count = len(layouts) + len(self.call.outputs) + len(self.scratch_for(layouts))
        has_scalars = any(spec.scalar for spec in self.call.inputs)
        if len(steps) == 1 and steps[0][1:] == (list(range(count)), has_scalars):
            return steps[0][0]  # A bare kernel launch is cheaper, and a GPU graph can patch it.

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            for start, used, takes_scalars in steps:
                start([buffers[position] for position in used], scalars if takes_scalars else ())

        return launch
