"""CTC's loop over time as one launch, on any runtime."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import next_power_of_two
from ingle.compiler.kernel.templates.ctc import PADDING, Paths, arrivals_kernel
from ingle.compiler.layout import Layout
from ingle.core.dtypes import index_dtype
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.neural.ctc import NEVER, ctc_arrivals
from ingle.ir.op import Call

_LEAST_CAPACITY = 256
"""Most targets fit, and so share one kernel."""
_THREADS = 64, 256
_OPERATIONS = 60


class _Arrivals(TemplateRoutine):
    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        (_, batch, states), dtype, _ = emissions = self.call.inputs[0]
        capacity = max(next_power_of_two(states + PADDING), _LEAST_CAPACITY)
        threads = _THREADS[capacity > _LEAST_CAPACITY] if self.target.is_gpu else 1
        paths = Paths(dtype, index_dtype(2 * self.call.output.size), NEVER, capacity, threads)
        geometry = Geometry(batch, threads, work=emissions.size * _OPERATIONS)
        return [Pass((arrivals_kernel, paths), geometry, range(3), emissions.shape)]


@implements("plan", "cube", ctc_arrivals)
def _arrivals(engine: Engine, call: Call) -> _Arrivals | None:
    (*_, states), dtype, _ = call.output
    capacity = next_power_of_two(engine.runtime.target.shared_bytes // dtype.itemsize + 1) // 4
    return _Arrivals(engine.kernels, call) if states + PADDING <= capacity else None
