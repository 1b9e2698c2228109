"""Few rows times a layer's weights, on a GPU. More rows repay dequantizing for a usual matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.compiler.kernel.epilogue import TENSORS
from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.templates.dense_rows import DenseRows
from ingle.compiler.kernel.templates.few_rows import Product, few_rows_kernel
from ingle.compiler.kernel.templates.packed_rows import PackedRows
from ingle.compiler.kernel.templates.row_sums import MOST_SCALED_LATE, Rows, Shape
from ingle.compiler.layout import Layout
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.linalg.products import _linear
from ingle.functions.quantized.matmul import coding_of, packed_matmul
from ingle.ir.op import Call

_FEWEST_WEIGHTS = 1 << 22
"""A smaller layer of floats is better fused with its neighbours."""
_LONG_ROW = 256
"""In chunks."""
_PREFETCHED_BYTES = 6 << 20
"""About what memory delivers during a small kernel or two."""


def _own_calls(call: Call) -> Sequence[Call]:
    """The calls before any were joined, or given an epilogue."""
    added = sum(each.op in ("scalar", *TENSORS) for each in call.attrs.get("epilogue", ()))
    alone = call._replace(inputs=call.inputs[: len(call.inputs) - added])
    return call.attrs.get("siblings", [alone])  # type: ignore[no-any-return]


def _matrix(call: Call) -> Rows:
    if call.op is _linear:
        return DenseRows(call.inputs[1].dtype, call.inputs[1].shape[1])
    coding = coding_of(call)
    has_global_scale = len(call.inputs) > 1 + len(coding.plane_names) + len(coding.grids)
    return PackedRows(coding, has_global_scale, call.attrs["shape"][1])


class FewRows(TemplateRoutine):
    joins_siblings, fewest_for_epilogue = True, 0

    def __init__(self, kernels: KernelCache, call: Call) -> None:
        super().__init__(kernels, call)
        calls = _own_calls(self.call)
        self.matrices = tuple(map(_matrix, calls))
        self.heights = [each.output.shape[-1] for each in calls]
        self.takes_epilogue = len(calls) <= 2 and len({*self.matrices}) == len({*self.heights}) == 1
        self.on_tensor_cores = bool(self.target.matrix_units) and call.inputs[0].dtype.is_half

    def accepts(self, position: int, layout: Layout) -> bool:
        return layout.is_contiguous and layout.aligned

    def _shape(self, tokens: int, outputs: int, matrix: Rows) -> Shape:
        target, on_tensor_cores = self.target, self.on_tensor_cores
        scales_late = type(matrix) is PackedRows and tokens <= MOST_SCALED_LATE
        least, most = (8, 32) if on_tensor_cores and not scales_late else (1, 4)
        own, height = min(max(next_power_of_two(tokens), least), most), 16
        processors = max(target.parallelism // 1024, 1)
        # Taller groups read `x` less often, as long as there are enough of them.
        tallest = min(4 * tokens, 64) if on_tensor_cores else height
        while height < tallest and outputs >= 1.9 * height * processors:
            height *= 2
        groups = ceil_div(outputs, height) * ceil_div(tokens, own)
        sets = 4 if groups >= 3 * processors else 8 if groups >= 1.5 * processors else 16
        in_flight = 2 if len(matrix.octets()) <= 2 and height == 16 else 1
        if scales_late and on_tensor_cores and sets == 16 and matrix.chunks >= _LONG_ROW:
            sets, in_flight = 8, 4  # All the groups then fit at once, with as much in flight.
        sets = min(sets, target.threads // 32, next_power_of_two(ceil_div(matrix.chunks, 8)))
        shape = Shape(own, height, sets, in_flight, on_tensor_cores)
        while 4 * shape.parts * own * (height + 1) > target.shared_bytes:
            shape = shape._replace(sets=shape.sets // 2)
        starting = min(32 * processors / (shape.sets * groups), 1)  # The share that fits at once.
        nbytes = sum(each.nbytes for each in self.call.inputs[1:]) * starting
        sixteenths = min(math.ceil(16 * _PREFETCHED_BYTES / nbytes), 16)
        return shape._replace(prefetched=sixteenths * target.starts_early)

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        x, epilogue = self.call.inputs[0], self.call.attrs.get("epilogue")
        tokens, heights = math.prod(x.shape[:-1]), self.heights[: len(self.call.outputs)]
        shape = self._shape(tokens, sum(self.heights), self.matrices[0])
        rows = shape.outputs * len(heights) // len(self.heights)
        blocks = sum(ceil_div(each, rows) for each in heights)
        grid = Geometry(blocks * ceil_div(tokens, shape.tokens), shape.threads)
        recipe = few_rows_kernel, Product(x.dtype, self.matrices, shape, epilogue)
        buffers = range(len(layouts) + len(heights))
        return [Pass(recipe, grid, buffers, [tokens, *heights], takes_scalars=bool(epilogue))]


def _build(engine: Engine, call: Call, most_tokens: tuple[int, int]) -> FewRows | None:
    """`most_tokens` is without tensor cores, and with."""
    routine, x = FewRows(engine.kernels, call), call.inputs[0]
    tokens, most = math.prod(x.shape[:-1]), most_tokens[routine.on_tensor_cores]
    is_small = x.dtype.itemsize <= 4 and x.shape[-1] * call.output.shape[-1] < 2**31
    if x.dtype.kind == "float" and is_small and probably_less(tokens, most + 1):
        return routine if all(each.is_readable for each in routine.matrices) else None
    return None


@implements("plan", "gpu", packed_matmul, when=lambda call: call.attrs["transposed"])
def _packed(engine: Engine, call: Call) -> FewRows | None:
    return _build(engine, call, (16, 128))


@implements("plan", "gpu", _linear)
def _floats(engine: Engine, call: Call) -> FewRows | None:
    own = _own_calls(call)[0]
    is_large = len(own.inputs) == 2 and probably_less(_FEWEST_WEIGHTS - 1, own.inputs[1].size)
    return _build(engine, call, (4, 16)) if is_large else None
