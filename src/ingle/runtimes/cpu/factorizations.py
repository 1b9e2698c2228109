"""Batches of small real matrices, for which LAPACK spends more on each call than on its work."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.cpu import lane_matrices
from ingle.compiler.kernel.templates.cpu.vectors import lanes_of
from ingle.compiler.layout import Layout
from ingle.core.dtypes import float64, int32
from ingle.core.shapes import Shape, broadcast
from ingle.device.backend import Kernel
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.programs import FAILURES, program_kernel
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.elementwise.arithmetic import sign
from ingle.functions.elementwise.transcendental import exp, log
from ingle.functions.linalg.matrices import diagonal
from ingle.functions.linalg.triangular import solve_triangular_
from ingle.functions.shape.manipulation import broadcast_to
from ingle.ir import library_ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec, primitive, private
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

FEWEST_MATRICES = 64
"""Fewer aren't worth compiling a kernel for."""


@private
@primitive()
def _by_lanes(
    *operands: Spec, kernel: Any, results: tuple[Spec, ...], numbers: tuple[int, ...]
) -> tuple[Spec, ...]:
    return results


@implements("plan", "cpu", _by_lanes)
class _ByLanes(TemplateRoutine):
    def __init__(self, engine: Engine, call: Call) -> None:
        super().__init__(engine.kernels, call)
        self.name = call.attrs["kernel"].__name__.removesuffix("_kernel")

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        (x, *_), attrs = layouts, self.call.attrs
        count, work = math.prod(x.shape[:-2]), x.shape[-1] * sum(each.size for each in layouts)
        geometry = Geometry(ceil_div(count, lanes_of(x.dtype, self.target)), work=2 * work)
        buffers = range(len(layouts) + len(self.call.outputs))
        return [Pass((attrs["kernel"], x.dtype), geometry, buffers, (count, *attrs["numbers"]))]


def _run(
    kernel: Any, operands: Sequence[Tensor], shapes: Sequence[Shape], *numbers: int
) -> Sequence[Tensor]:
    """`shapes` are those of one matrix's results."""
    results = tuple(Spec((*operands[0].shape[:-2], *each), operands[0].dtype) for each in shapes)
    return apply_many(_by_lanes, *operands, kernel=kernel, results=results, numbers=numbers)


def _factors(x: Tensor) -> Sequence[Tensor]:
    shape = x.shape[-2:]
    return _run(lane_matrices.lu_kernel, [x], [shape, shape[:1], ()], *shape)


def _lu(x: Tensor) -> Sequence[Tensor]:
    factors, order, _ = _factors(x)
    return factors, converted(order, int32)


def _slogdet(x: Tensor) -> Sequence[Tensor]:
    factors, _, parity = _factors(x)
    pivots = diagonal(factors)
    return sign(pivots).prod(-1) * parity + 0.0, log(abs(pivots)).sum(-1)


def _det(x: Tensor) -> Tensor:
    """By logarithms in float64, as NumPy does it, so that it can't overflow on the way."""
    signs, size = _slogdet(converted(x, float64))
    return converted(signs * exp(size), x.dtype)


def _solve(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    x, failed = _run(lane_matrices.solve_kernel, [a, b], [b.shape[-2:], ()], *b.shape[-2:])
    return x, failed.max() > 0


def _cholesky(x: Tensor) -> Sequence[Tensor]:
    factor, failed = _run(lane_matrices.cholesky_kernel, [x], [x.shape[-2:], ()], x.shape[-1])
    return factor, failed.max() > 0


def _triangular(a: Tensor, b: Tensor, *, upper: bool, unit: bool) -> Tensor:
    batch = broadcast("solve_triangular", (a.shape[:-2], b.shape[:-2]))
    operands = [broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b)]
    shape = b.shape[-2:]
    return _run(lane_matrices.solve_triangular_kernel, operands, [shape], *shape, upper, unit)[0]


_PROGRAMS: dict[Op, Callable[..., Any]] = {
    library_ops.lu: _lu,
    library_ops.det: _det,
    library_ops.slogdet: _slogdet,
    library_ops.solve: _solve,
    library_ops.cholesky: _cholesky,
    solve_triangular_: _triangular,
}


def _suits(call: Call) -> bool:
    if not all(x.dtype.kind == "float" and x.size for x in call.inputs):
        return False
    is_small = all(math.prod(x.shape[-2:]) <= lane_matrices.MOST_ELEMENTS for x in call.inputs)
    return is_small and math.prod(call.inputs[-1].shape[:-2]) >= FEWEST_MATRICES


@implements("plan", "cpu", *(op for op in _PROGRAMS if op not in FAILURES), when=_suits)
def _graph(engine: Engine, call: Call) -> Graph:
    return trace(_PROGRAMS[call.op], *call.inputs, **call.attrs)


@implements("dispatch", "cpu", *(op for op in _PROGRAMS if op in FAILURES), when=_suits)
def _kernel(engine: Engine, call: Call) -> Kernel:
    return program_kernel(engine, call, _PROGRAMS[call.op])
