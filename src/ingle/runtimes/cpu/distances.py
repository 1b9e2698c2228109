"""`cdist` of orders 1 and 2, as a tiled product whose terms are differences."""

from __future__ import annotations

from ingle.compiler.kernel.templates.cpu.panels import Floats
from ingle.compiler.kernel.templates.cpu.tiles import RANK, Product
from ingle.core.dtypes import float32, float64
from ingle.core.shapes import contiguous_strides
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.linalg.distances import _cdist
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec, primitive, private
from ingle.runtimes.cpu.passes import CpuTemplate, Operand, Steps
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_FEWEST_PAIRS, _FEWEST_POINTS = 1 << 14, 8


@private
@primitive()
def pairwise_sums(x: Spec, y: Spec, *, term: str) -> Spec:
    return Spec((*x.shape[:-1], y.shape[-2]), x.dtype)


@implements("plan", "cpu", pairwise_sums)
class _PairwiseSums(CpuTemplate):
    takes_epilogue = True

    def write(self, steps: Steps, *operands: Operand) -> None:
        (x, y), (*batch, rows, columns) = operands, self.call.output.shape
        depth, result = x.shape[-1], contiguous_strides(self.call.output.shape)
        batches = [(*axis, 0) for axis in zip(batch, x.strides, y.strides, result, strict=False)]
        product = Product([(rows, depth, columns)], [(depth, 1, 1)], columns, depth, batches)
        steps.multiply(
            product, Floats(x.dtype, True), (x.buffer, y.buffer), term=self.attrs["term"]
        )


def _distances(x: Tensor, y: Tensor, *, p: float) -> Tensor:
    if p == 1:
        return apply(pairwise_sums, x, y, term="magnitude")
    # In float64, the squares of float32's differences can neither overflow nor underflow.
    squares = apply(pairwise_sums, converted(x, float64), converted(y, float64), term="square")
    return converted(sqrt(squares), float32)


@implements("plan", "cpu", _cdist)
def _tiled(engine: Engine, call: Call) -> Graph | None:
    (x, y), p = call.inputs, call.attrs["p"]
    if not (p == 1 or (p == 2 and x.dtype is float32)):
        return None
    if x.shape[:-2] != y.shape[:-2] or x.ndim > RANK + 2:
        return None
    is_narrow = any(probably_less(each.shape[-2], _FEWEST_POINTS) for each in (x, y))
    if is_narrow or probably_less(call.output.size, _FEWEST_PAIRS):
        return None
    return trace(_distances, x, y, p=p)
