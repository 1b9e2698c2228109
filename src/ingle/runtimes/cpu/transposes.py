"""Transposes, by squares in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.templates.cpu.copies import RANK
from ingle.compiler.layout import Layout
from ingle.compiler.schedule.transposes import transposing_copy
from ingle.core import dtypes
from ingle.core.shapes import contiguous_strides
from ingle.device.implementations import implements
from ingle.ir.op import Call
from ingle.runtimes.cpu.passes import CpuTemplate, Operand, Steps

_MOVED_AS = {4: dtypes.float32, 8: dtypes.float64}


def _suits(call: Call) -> bool:
    return call.output.dtype.itemsize in _MOVED_AS and call.output.ndim <= RANK


@implements("plan", "cpu", transposing_copy, when=_suits)
class Transpose(CpuTemplate):
    serves_any_size = True

    def accepts(self, position: int, layout: Layout) -> bool:
        return True

    def scratch_for(self, layouts: Sequence[Layout]) -> tuple[int, ...]:
        return ()

    def write(self, steps: Steps, *operands: Operand) -> None:
        x = operands[0]._replace(dtype=_MOVED_AS[operands[0].dtype.itemsize])
        steps.copy(x, x._replace(buffer=steps.result, strides=contiguous_strides(x.shape)))
