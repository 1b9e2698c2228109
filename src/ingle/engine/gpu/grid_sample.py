"""`grid_sample` in its usual modes. The others keep their decomposition."""

from __future__ import annotations

import math

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.grid_sample import CHANNELS, Sampling, sampling_kernel
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import accumulator
from ingle.device.implementations import implements
from ingle.engine.gpu.passes import Launches, indexing
from ingle.functions.neural.grid_sampling import grid_sample_
from ingle.ir.op import Call


def _is_usual(call: Call) -> bool:
    (x, grid), attrs = call.inputs, call.attrs
    is_linear = attrs["mode"] == "bilinear" and attrs["padding_mode"] != "reflection"
    return is_linear and x.ndim <= 5 and accumulator(x.dtype) is accumulator(grid.dtype)


@implements("plan", "gpu", grid_sample_, when=_is_usual)
class GridSample(Launches):
    def write(self, *buffers: int) -> None:
        (x, grid), attrs = self.call.inputs, self.call.attrs
        (batch, channels, *extents), points = x.shape, math.prod(grid.shape[1:-1])
        index, is_aligned = (
            indexing(x.size, grid.size, self.call.output.size),
            attrs["align_corners"],
        )
        repeats_border = attrs["padding_mode"] == "border"
        sampling = Sampling(x.dtype, grid.dtype, index, len(extents), repeats_border)
        numbers: list[float] = [batch, channels, points]
        for extent in extents:
            numbers += extent, (extent - is_aligned) / 2, (not is_aligned) / 2
        groups = ceil_div(batch * ceil_div(channels, CHANNELS) * points, THREADS)
        self.launch((sampling_kernel, sampling), groups, buffers, numbers)
