"""Factorizations of small real matrices, and triangular systems of any size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.small_matrices import elimination, householder, jacobi
from ingle.compiler.kernel.templates.small_matrices.teams import LARGEST_SIDE, Teams
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, broadcast
from ingle.device.backend import Kernel
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.gpu.passes import Launches, indexing
from ingle.engine.programs import FAILURES, program_kernel
from ingle.functions.elementwise.logic import where
from ingle.functions.linalg.matrices import diagonal
from ingle.functions.linalg.triangular import solve_triangular_
from ingle.functions.shape.manipulation import broadcast_to, concat
from ingle.functions.shape.windows import framed
from ingle.ir import library_ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op, Spec, primitive, private
from ingle.tensor.dispatch import apply_many
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace


@private
@primitive()
def _by_teams(
    *operands: Spec, kernel: Any, results: tuple[Spec, ...], count: int, numbers: tuple[int, ...]
) -> tuple[Spec, ...]:
    return results


@implements("plan", "gpu", _by_teams)
class _ByTeams(Launches):
    def write(self, *buffers: int) -> None:
        (x, *_), attrs = self.call.inputs, self.call.attrs
        index = indexing(*(spec.size for spec in (*self.call.inputs, *self.call.outputs)))
        teams, count = Teams.of(x.dtype, max(x.shape[-2:]), index), attrs["count"]
        self.name = attrs["kernel"].__name__.removesuffix("_kernel")
        geometry = teams.geometry(count, self.target)
        self.launch((attrs["kernel"], teams), geometry, buffers, [count, *attrs["numbers"]])


def _run(
    kernel: Any,
    operands: Sequence[Tensor],
    shapes: Sequence[Shape | Spec],
    *numbers: int,
    teams_each: int = 1,
) -> Sequence[Tensor]:
    """`shapes` are those of one matrix's results. One that isn't a `Spec` has its dtype."""
    batch, dtype = operands[0].shape[:-2], operands[0].dtype
    specs = (each if isinstance(each, Spec) else Spec(each, dtype) for each in shapes)
    results = tuple(Spec((*batch, *each.shape), each.dtype) for each in specs)
    count = math.prod(batch) * teams_each
    return apply_many(
        _by_teams, *operands, kernel=kernel, results=results, count=count, numbers=numbers
    )


_FAILED = Spec((), dtypes.int32)


def _teams_for_sides(a: Tensor, b: Tensor) -> int:
    return ceil_div(b.shape[-1], Teams.of(a.dtype, a.shape[-1]).side)


def _lu(x: Tensor) -> Sequence[Tensor]:
    shape = x.shape[-2:]
    return _run(elimination.lu_kernel, [x], [shape, Spec(shape[:1], dtypes.int32)], *shape)


def _determinants(x: Tensor) -> Sequence[Tensor]:
    return _run(elimination.determinant_kernel, [x], [()] * 3, x.shape[-1])


def _solve(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    teams, shape = _teams_for_sides(a, b), b.shape[-2:]
    results: list[Shape | Spec] = [shape, Spec((teams,), dtypes.int32)]
    x, failed = _run(elimination.solve_kernel, [a, b], results, *shape, teams_each=teams)
    return x, failed.any()


def _cholesky(x: Tensor) -> Sequence[Tensor]:
    factor, failed = _run(elimination.cholesky_kernel, [x], [x.shape[-2:], _FAILED], x.shape[-1])
    return factor, failed.any()


def _qr(x: Tensor, *, complete: bool) -> Sequence[Tensor]:
    rows, columns = x.shape[-2:]
    inner = rows if complete else min(rows, columns)
    return _run(householder.qr_kernel, [x], [(rows, inner), (inner, columns)], rows, columns, inner)


def _eigh(x: Tensor) -> Sequence[Tensor]:
    side = x.shape[-1]
    values, vectors, failed = _run(jacobi.eigh_kernel, [x], [(side,), (side, side), _FAILED], side)
    return values, vectors, failed.any()


def _svd(x: Tensor, *, complete: bool) -> Sequence[Tensor]:
    rows, columns = x.shape[-2:]
    if rows < columns:
        u, values, vh, failed = _svd(x.mT, complete=complete)
        return vh.mT, values, u.mT, failed
    shapes: list[Shape | Spec] = [(rows, columns), (columns,), (columns, columns), _FAILED]
    rotated, values, vh, failed = _run(jacobi.svd_kernel, [x], shapes, rows, columns)
    # QR normalises the columns, and gives directions to those that are 0 or missing.
    q, r = _qr(rotated, complete=complete)
    is_flipped = framed(diagonal(r) < 0, (0,), q.shape[-1:])
    return where(is_flipped[..., None, :], -q, q), values, vh, failed.any()


_PROGRAMS: dict[Op, Callable[..., Any]] = {
    library_ops.lu: _lu,
    library_ops.det: lambda x: _determinants(x)[0],
    library_ops.slogdet: lambda x: _determinants(x)[1:],
    library_ops.qr: _qr,
    library_ops.solve: _solve,
    library_ops.cholesky: _cholesky,
    library_ops.eigh: _eigh,
    library_ops.eigvalsh: lambda x: _eigh(x)[::2],
    library_ops.svd: _svd,
    library_ops.svdvals: lambda x: _svd(x, complete=False)[1::2],
}


def _largest_side(dtype: DType, target: Target) -> int:
    sides = (LARGEST_SIDE >> power for power in range(LARGEST_SIDE.bit_length()))
    return next(side for side in sides if Teams.of(dtype, side).per_group(target))


def _fits(engine: Engine, call: Call) -> bool:
    shape, dtype, _ = call.inputs[0]
    if dtype.kind != "float" or not all(spec.size for spec in call.inputs):
        return False
    return all(size <= _largest_side(dtype, engine.runtime.target) for size in shape[-2:])


@implements("plan", "gpu", *(op for op in _PROGRAMS if op not in FAILURES))
def _graph(engine: Engine, call: Call) -> Graph | None:
    return trace(_PROGRAMS[call.op], *call.inputs, **call.attrs) if _fits(engine, call) else None


@implements("dispatch", "gpu", *FAILURES)
def _kernel(engine: Engine, call: Call) -> Kernel | None:
    return program_kernel(engine, call, _PROGRAMS[call.op]) if _fits(engine, call) else None


def _substitute(a: Tensor, b: Tensor, *, upper: bool, unit: bool, block: int) -> Tensor:
    """Halving the system leaves most of the work to large products."""
    side = a.shape[-1]
    if side <= block:
        batch = broadcast("solve_triangular", (a.shape[:-2], b.shape[:-2]))
        a, b = (broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b))
        numbers, teams = (*b.shape[-2:], upper, unit), _teams_for_sides(a, b)
        kernel = elimination.triangular_kernel
        return _run(kernel, [a, b], [b.shape[-2:]], *numbers, teams_each=teams)[0]
    cut = ceil_div(side, 2 * block) * block
    early, late = (slice(cut, None), slice(cut))[:: 1 if upper else -1]
    solve = functools.partial(_substitute, upper=upper, unit=unit, block=block)
    known = solve(a[..., early, early], b[..., early, :])
    rest = solve(a[..., late, late], b[..., late, :] - a[..., late, early] @ known)
    return concat([rest, known] if upper else [known, rest], axis=-2)


@implements("plan", "gpu", solve_triangular_, when=lambda call: call.output.dtype.kind == "float")
def _triangular(engine: Engine, call: Call) -> Graph:
    block = _largest_side(call.output.dtype, engine.runtime.target)
    return trace(_substitute, *call.inputs, **call.attrs, block=block)
