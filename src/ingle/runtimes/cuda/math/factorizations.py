"""The factorizations in terms of cuSOLVER's routines."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.templates.pivots import row_order_kernel
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core import dtypes
from ingle.device.backend import Backend, Kernel
from ingle.device.implementations import implements
from ingle.engine.gpu.passes import Launches, indexing
from ingle.engine.programs import program_kernel
from ingle.functions.creation import tril, triu
from ingle.functions.elementwise.arithmetic import sign
from ingle.functions.elementwise.logic import isfinite, isnan, where
from ingle.functions.elementwise.transcendental import log
from ingle.functions.linalg.matrices import diagonal
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import framed
from ingle.ir import library_ops
from ingle.ir.op import Call, Op, Spec, primitive, private
from ingle.runtimes.cuda.math import cusolver
from ingle.runtimes.cuda.math.jobs import JobRoutine, run
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_FEW_MATRICES = 16
_SMALL_SIDE = 32
_LARGE_SIDE = 128


def _solved(
    routine: type[JobRoutine],
    x: Tensor,
    *others: Tensor,
    results: tuple[Spec, ...] = (),
    option: Any = None,
) -> tuple[Tensor, ...]:
    """What the routine made of `x`, its other results, and whether it failed."""
    specs = Spec(x.mT.shape, x.dtype), *results, Spec(x.shape[:-2], dtypes.int32)
    first, *rest, status = run(routine, [x.mT, *others], specs, option)
    return first.mT, *rest, (status != 0).any()


def _per_diagonal(x: Tensor, dtype: dtypes.DType) -> Spec:
    return Spec((*x.shape[:-2], min(x.shape[-2:])), dtype)


def cholesky(x: Tensor) -> tuple[Tensor, ...]:
    factor, failed = _solved(cusolver.Cholesky, x)
    return tril(factor), failed


def _lu(x: Tensor) -> tuple[Tensor, ...]:
    """cuSOLVER makes ordinary numbers of a NaN pivot, where LAPACK spreads it."""
    factors, *rest = _solved(cusolver.LU, x, results=(_per_diagonal(x, dtypes.int64),))
    return where(isnan(x).any((-2, -1), keepdims=True), math.nan, factors), *rest


@private
@primitive()
def _row_order(exchanges: Spec, *, rows: int) -> Spec:
    return Spec((*exchanges.shape[:-1], rows), dtypes.int32)


@implements("plan", "cuda", _row_order)
class _RowOrder(Launches):
    def write(self, *buffers: int) -> None:
        (exchanges,), order = self.call.inputs, self.call.output
        recipe, sizes = (
            (row_order_kernel, indexing(order.size)),
            (order.shape[-1], exchanges.shape[-1]),
        )
        self.launch(recipe, ceil_div(order.size, THREADS), buffers, [order.size, *sizes])


def lu(x: Tensor) -> tuple[Tensor, ...]:
    factors, pivots, _ = _lu(x)
    return factors, apply(_row_order, pivots, rows=x.shape[-2])


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    factors, pivots, failed = _lu(a)
    return _solved(cusolver.Substitution, b, factors.mT, pivots)[0], failed


def _determinant_factors(x: Tensor) -> Tensor:
    """In double precision, where their product is unlikely to overflow on its way."""
    factors, pivots, _ = _lu(x)
    wide = dtypes.complex128 if x.dtype.kind == "complex" else dtypes.float64
    terms = converted(diagonal(factors), wide)
    return where(pivots == positions(x.shape[-1], x.device) + 1, terms, -terms)


def det(x: Tensor) -> Tensor:
    return converted(_determinant_factors(x).prod(-1), x.dtype)


def slogdet(x: Tensor) -> tuple[Tensor, ...]:
    terms = _determinant_factors(x)
    magnitude = converted(log(abs(terms)).sum(-1), dtypes.real_part(x.dtype))
    return converted(sign(terms).prod(-1), x.dtype), magnitude


def qr(x: Tensor, *, complete: bool) -> tuple[Tensor, ...]:
    rows = x.shape[-2]
    inner = rows if complete else min(x.shape[-2:])
    packed, scales, _ = _solved(cusolver.Householder, x, results=(_per_diagonal(x, x.dtype),))
    q, _ = _solved(cusolver.Orthogonal, framed(packed, (0,), (inner,)), scales)
    return q, triu(packed[..., :inner, :])


def _eigen(x: Tensor, with_vectors: bool) -> tuple[Tensor, ...]:
    spec = _per_diagonal(x, dtypes.real_part(x.dtype))
    vectors, values, failed = _solved(cusolver.Eigen, x, results=(spec,), option=with_vectors)
    return (values, vectors, failed) if with_vectors else (values, failed)


def _singular(x: Tensor, job: str) -> tuple[Tensor, ...]:
    *batch, rows, columns = x.shape
    if rows < columns:
        u, values, vh, failed = _singular(x.mT, job)
        return vh.mT, values, u.mT, failed
    left, right = {"A": (rows, columns), "S": (columns, columns), "N": (1, 1)}[job]
    factors = Spec((*batch, left, rows), x.dtype), Spec((*batch, columns, right), x.dtype)
    results, finite = (_per_diagonal(x, dtypes.real_part(x.dtype)), *factors), isfinite(x)
    _, values, u, vh, failed = _solved(
        cusolver.Singular, where(finite, x, 0), results=results, option=job
    )
    return u.mT, values, vh.mT, failed | ~finite.all()


_PROGRAMS: dict[Op, Callable[..., Any]] = {
    library_ops.cholesky: cholesky,
    library_ops.solve: solve,
    library_ops.lu: lu,
    library_ops.det: det,
    library_ops.slogdet: slogdet,
    library_ops.qr: qr,
    library_ops.eigh: lambda x: _eigen(x, with_vectors=True),
    library_ops.eigvalsh: lambda x: _eigen(x, with_vectors=False),
    library_ops.svd: lambda x, complete: _singular(x, "A" if complete else "S"),
    library_ops.svdvals: lambda x: _singular(x, "N")[1::2],
}


def _suits_cusolver(call: Call) -> bool:
    """Each matrix costs several launches. Small real ones have kernels that take a whole batch."""
    shape, dtype, _ = call.inputs[0]
    side, is_few = max(shape[-2:]), math.prod(shape[:-2]) <= _FEW_MATRICES
    is_small = dtype.kind == "float" and side <= _SMALL_SIDE
    is_worth_it = (is_few and not is_small) or side >= _LARGE_SIDE
    return is_worth_it and all(spec.size for spec in call.inputs)


@implements("dispatch", "cuda", *_PROGRAMS, when=_suits_cusolver)
def _kernel(backend: Backend, call: Call) -> Kernel:
    return program_kernel(backend, call, _PROGRAMS[call.op])
