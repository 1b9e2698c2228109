"""Few rows times packed weights, on a GPU. More rows repay dequantizing for an ordinary matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.templates.packed_matmul import Product, Shape, packed_matmul_kernel
from ingle.compiler.kernel.templates.packed_rows import CHUNK_BYTES, PackedRows
from ingle.compiler.layout import Layout
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.quantized.matmul import coding_of, packed_matmul
from ingle.ir.op import Call

_MOST_TOKENS = {True: 128, False: 16}
"""With tensor cores, and without."""


def _matrix(call: Call) -> PackedRows:
    coding = coding_of(call)
    has_global_scale = len(call.inputs) > 1 + len(coding.plane_names) + len(coding.grids)
    return PackedRows(coding, has_global_scale, call.attrs["shape"][1])


class PackedMatmul(TemplateRoutine):
    joins_siblings = True

    @property
    def calls(self) -> Sequence[Call]:
        return self.call.attrs.get("siblings", [self.call])  # type: ignore[no-any-return]

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned

    def _shape(self, tokens: int, outputs: int, chunks: int) -> Shape:
        if on_tensor_cores := bool(self.target.matrix_units) and self.call.output.dtype.is_half:
            own = min(max(next_power_of_two(tokens), 8), 32)
        else:
            own = min(next_power_of_two(tokens), 4)
        height = 32 if on_tensor_cores and tokens > 4 else 16
        groups = ceil_div(outputs, height) * ceil_div(tokens, own)
        sets = 8 if groups * 256 >= self.target.parallelism else 16
        sets = min(sets, self.target.threads // 32, next_power_of_two(ceil_div(chunks, 8)))
        while (
            sets > 1
            and sets * own * (height + 1) * (4 if on_tensor_cores else 16)
            > self.target.shared_bytes
        ):
            sets //= 2
        return Shape(own, height, sets, 2, on_tensor_cores)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        x, matrices = self.call.inputs[0], tuple(map(_matrix, self.calls))
        tokens, heights = math.prod(x.shape[:-1]), [each.output.shape[-1] for each in self.calls]
        shape = self._shape(tokens, sum(heights), matrices[0].row_bytes // CHUNK_BYTES)
        groups = sum(ceil_div(each, shape.outputs) for each in heights) * ceil_div(
            tokens, shape.tokens
        )
        recipe, buffers = (
            (packed_matmul_kernel, Product(x.dtype, matrices, shape)),
            len(layouts) + len(heights),
        )
        return [Pass(recipe, Geometry(groups, shape.threads), range(buffers), [tokens, *heights])]


@implements("plan", "cube", packed_matmul, when=lambda call: call.attrs["transposed"])
def _few_rows(engine: Engine, call: Call) -> PackedMatmul | None:
    target, x = engine.runtime.target, call.inputs[0]
    most = _MOST_TOKENS[bool(target.matrix_units) and x.dtype.is_half]
    is_small = x.dtype.itemsize <= 4 and math.prod(call.attrs["shape"]) < 2**31
    if target.is_gpu and is_small and probably_less(math.prod(x.shape[:-1]), most + 1):
        routine = PackedMatmul(engine.kernels, call)
        return routine if all(_matrix(each).is_readable for each in routine.calls) else None
    return None
