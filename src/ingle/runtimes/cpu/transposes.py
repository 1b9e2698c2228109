"""Transposes and scans along rows, by squares in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.cpu.copies import RANK
from ingle.compiler.kernel.templates.cpu.scans import scan_rows
from ingle.compiler.kernel.templates.cpu.vectors import lanes_of
from ingle.compiler.layout import Layout
from ingle.compiler.schedule.transposes import transposing_copy, transposing_scan
from ingle.core import dtypes
from ingle.core.shapes import contiguous_strides
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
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


@implements("plan", "cpu", transposing_scan, when=_suits)
class ScanRows(TemplateRoutine):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine.kernels, call)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        (rows, length), dtype = self.call.output.shape, self.call.output.dtype
        geometry = Geometry(ceil_div(rows, lanes_of(dtype, self.target)), work=6 * rows * length)
        return [
            Pass((scan_rows, (self.call.attrs["combine"], dtype)), geometry, (0, 1), (rows, length))
        ]
