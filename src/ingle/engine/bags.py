"""Embedding bags' sums as one launch, on any runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.bags import THREADS, Bags, bag_sums_kernel
from ingle.compiler.kernel.templates.cpu.vectors import lanes_of
from ingle.compiler.layout import Layout
from ingle.core.dtypes import index_dtype
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.neural.embedding_bags import bag_sums
from ingle.ir.op import Call


class _BagSums(TemplateRoutine):
    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        (table, rows, _, *scales), sums = self.call.inputs, self.call.output
        count, width = sums.shape
        if self.target.is_gpu:
            most = max(self.target.vector_bytes // sums.dtype.itemsize, 1)
            lanes = math.gcd(width, most) if layouts[0].aligned else 1
            geometry = Geometry(ceil_div(sums.size // lanes, THREADS), THREADS)
        else:
            lanes = lanes_of(table.dtype, self.target)
            geometry = Geometry(count, work=(rows.size + count) * width)
        index = index_dtype(2 * max(table.size, rows.size, sums.size))
        recipe = bag_sums_kernel, Bags(table.dtype, rows.dtype, index, bool(scales), lanes)
        return [Pass(recipe, geometry, range(len(layouts) + 1), (*table.shape, rows.size, count))]


@implements("plan", "cube", bag_sums)
def _bag_sums(engine: Engine, call: Call) -> _BagSums | None:
    return _BagSums(engine.kernels, call) if all(each.size for each in call.inputs) else None
