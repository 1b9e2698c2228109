"""Few rows times a layer's weights, on a GPU. More rows repay dequantizing for a usual matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.templates.dense_rows import DenseRows
from ingle.compiler.kernel.templates.few_rows import Product, Rows, Shape, few_rows_kernel
from ingle.compiler.kernel.templates.packed_rows import PackedRows
from ingle.compiler.layout import Layout
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.linalg.products import _linear
from ingle.functions.quantized.matmul import coding_of, packed_matmul
from ingle.ir.op import Call

_FEWEST_WEIGHTS = 1 << 22
"""A smaller layer of floats is better fused with its neighbours."""
_PREFETCHED_BYTES = 6 << 20
"""About what memory delivers during a small kernel or two."""


def _matrix(call: Call) -> Rows:
    if call.op is _linear:
        return DenseRows(call.output.dtype, call.inputs[1].shape[1])
    coding = coding_of(call)
    has_global_scale = len(call.inputs) > 1 + len(coding.plane_names) + len(coding.grids)
    return PackedRows(coding, has_global_scale, call.attrs["shape"][1])


class FewRows(TemplateRoutine):
    joins_siblings = True

    @property
    def calls(self) -> Sequence[Call]:
        return self.call.attrs.get("siblings", [self.call])  # type: ignore[no-any-return]

    @property
    def on_tensor_cores(self) -> bool:
        return bool(self.target.matrix_units) and self.call.output.dtype.is_half

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned

    def _shape(self, tokens: int, outputs: int, matrix: Rows) -> Shape:
        target, on_tensor_cores = self.target, self.on_tensor_cores
        least, most = (8, 32) if on_tensor_cores else (1, 4)
        own, height = min(max(next_power_of_two(tokens), least), most), 16
        processors = max(target.parallelism // 1024, 1)
        # Taller groups read `x` less often, as long as there are enough of them.
        while (
            on_tensor_cores
            and height < min(4 * tokens, 64)
            and outputs >= 1.9 * height * processors
        ):
            height *= 2
        groups = ceil_div(outputs, height) * ceil_div(tokens, own)
        sets = 4 if groups >= 3 * processors else 8 if groups >= 1.5 * processors else 16
        in_flight = 2 if len(matrix.octets()) <= 2 and height == 16 else 1
        sets = min(sets, target.threads // 32, next_power_of_two(ceil_div(matrix.chunks, 8)))
        shape = Shape(own, height, sets, in_flight, on_tensor_cores)
        while 4 * shape.parts * own * (height + 1) > target.shared_bytes:
            shape = shape._replace(sets=shape.sets // 2)
        starting = min(32 * processors / (shape.sets * groups), 1)  # The share that fits at once.
        nbytes = sum(each.nbytes for each in self.call.inputs[1:]) * starting
        sixteenths = min(math.ceil(16 * _PREFETCHED_BYTES / nbytes), 16)
        return shape._replace(prefetched=sixteenths * target.starts_early)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        x, matrices = self.call.inputs[0], tuple(map(_matrix, self.calls))
        tokens, heights = math.prod(x.shape[:-1]), [each.output.shape[-1] for each in self.calls]
        shape = self._shape(tokens, sum(heights), matrices[0])
        blocks = sum(ceil_div(each, shape.outputs) for each in heights)
        grid = Geometry(blocks * ceil_div(tokens, shape.tokens), shape.threads)
        recipe = few_rows_kernel, Product(x.dtype, matrices, shape)
        return [Pass(recipe, grid, range(len(layouts) + len(heights)), [tokens, *heights])]


def _build(engine: Engine, call: Call, most_tokens: tuple[int, int]) -> FewRows | None:
    """`most_tokens` is without tensor cores, and with."""
    routine, x = FewRows(engine.kernels, call), call.inputs[0]
    tokens, most = math.prod(x.shape[:-1]), most_tokens[routine.on_tensor_cores]
    is_small = x.dtype.itemsize <= 4 and x.shape[-1] * call.output.shape[-1] < 2**31
    if x.dtype.kind == "float" and is_small and probably_less(tokens, most + 1):
        return routine if all(_matrix(each).is_readable for each in routine.calls) else None
    return None


@implements("plan", "gpu", packed_matmul, when=lambda call: call.attrs["transposed"])
def _packed(engine: Engine, call: Call) -> FewRows | None:
    return _build(engine, call, (16, 128))


@implements("plan", "gpu", _linear)
def _floats(engine: Engine, call: Call) -> FewRows | None:
    own = call.attrs.get("siblings", [call])[0]
    is_large = len(own.inputs) == 2 and probably_less(_FEWEST_WEIGHTS - 1, own.inputs[1].size)
    return _build(engine, call, (4, 16)) if is_large else None
