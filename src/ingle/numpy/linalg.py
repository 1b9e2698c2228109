"""`numpy.linalg`: linear algebra."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

import ingle
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.functions.arguments import as_choice
from ingle.numpy import diagonals, products
from ingle.numpy.arrays import ArrayLike, Result, has_values, ndarray, result, wrap
from ingle.numpy.conversion import cast, common_dtype, deliver, is_number, tensor, tensors
from ingle.numpy.defaults import inexact_for
from ingle.numpy.direct import directly
from ingle.numpy.direct_calls import on_several
from ingle.numpy.errors import refuse_name
from ingle.numpy.norms import matrix_norm, norm, vector_norm
from ingle.numpy.products import matmul, tensordot, vecdot
from ingle.numpy.shapes import matrix_transpose
from ingle.tensor.tensor import Tensor

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class SlogdetResult(NamedTuple):
    sign: Result
    logabsdet: Result


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def _floats(op: str, *arrays: ArrayLike) -> list[Tensor]:
    given = tensors(*arrays)
    if any(each.dtype.is_half for each in given):
        raise DTypeError(f"{op}: half floats are unsupported in linalg")
    dtype = common_dtype(*[inexact_for(each.dtype) for each in given])
    return [cast(each, dtype) for each in given]


def _matrices(op: str, a: ArrayLike, square: bool = True) -> Tensor:
    x = tensor(a)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ingle.linalg.LinAlgError(f"{op}: needs {'square ' * square}matrices, not {x.shape}")
    return _floats(op, x)[0]


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    return wrap(ingle.linalg.cholesky(_matrices("cholesky", a), upper=upper))


@directly(np.linalg.det)
def det(a: ArrayLike) -> Result:
    return result(ingle.linalg.det(_matrices("det", a)))


def slogdet(a: ArrayLike) -> SlogdetResult:
    return SlogdetResult(*map(result, ingle.linalg.slogdet(_matrices("slogdet", a))))


@directly(np.linalg.inv)
def inv(a: ArrayLike) -> ndarray:
    return wrap(ingle.linalg.inv(_matrices("inv", a)))


@on_several(np.linalg.solve, 2, broadcasts=False)
def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    x, y = _floats("solve", a, b)
    return wrap(ingle.linalg.solve(_matrices("solve", x), y))


def _are_real(x: Tensor, values: Tensor) -> bool:
    """NumPy gives real results where it can. Under a transform they stay complex."""
    return x.dtype.kind == "float" and has_values(values) and not (values.imag != 0).any()


def eig(a: ArrayLike) -> EigResult:
    values, vectors = ingle.linalg.eig(x := _matrices("eig", a))
    if _are_real(x, values):
        values, vectors = values.real, vectors.real
    return EigResult(wrap(values), wrap(vectors))


def eigvals(a: ArrayLike) -> ndarray:
    values = ingle.linalg.eigvals(x := _matrices("eigvals", a))
    return wrap(values.real if _are_real(x, values) else values)


def _lower(op: str, a: ArrayLike, triangle: str) -> Tensor:
    x = _matrices(op, a)
    return x.mT.conj() if as_choice(op, "UPLO", triangle, "l", "u") == "u" else x


def eigh(a: ArrayLike, UPLO: str = "L") -> EigResult:
    return EigResult(*map(wrap, ingle.linalg.eigh(_lower("eigh", a, UPLO))))


def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    return wrap(ingle.linalg.eigvalsh(_lower("eigvalsh", a, UPLO)))


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    how: Any = as_choice("qr", "mode", mode, "reduced", "complete", "r")
    q, r = ingle.linalg.qr(_matrices("qr", a, False), mode="reduced" if how == "r" else how)
    return wrap(r) if how == "r" else QRResult(wrap(q), wrap(r))


def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return svdvals(a)
    found = ingle.linalg.svd(_matrices("svd", a, False), full_matrices=bool(full_matrices))
    return SVDResult(*map(wrap, found))


def svdvals(x: ArrayLike, /) -> ndarray:
    return wrap(ingle.linalg.svdvals(_matrices("svdvals", x, False)))


def pinv(a: ArrayLike, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> ndarray:
    x, limit = _matrices("pinv", a, False), rtol if rcond is None else rcond
    limit = limit if limit is None or is_number(limit) else tensor(limit, None, x.device)
    return wrap(ingle.linalg.pinv(x, rtol=limit))


def matrix_rank(A: ArrayLike, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    x = tensor(A)
    if x.ndim < 2:
        return int((x != 0).any())
    values = svdvals(x)
    if tol is None:
        rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(-1, initial=0) * rtol
    return (values > wrap(tensor(tol, None, x.device.inner()))[..., None]).sum(-1)


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Result, ...]:
    x, y = _floats("lstsq", a, b)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise ingle.linalg.LinAlgError(f"lstsq: shapes {x.shape} and {y.shape} don't fit")
    rcond = ingle.finfo(x.dtype).eps if rcond is not None and rcond < 0 else rcond
    solution, residuals, rank, values = ingle.linalg.lstsq(x, y, rtol=rcond)
    rows, columns = x.shape
    has_residuals = rows > columns and (not has_values(rank) or int(rank) == columns)
    residuals = residuals.flatten()[: None if has_residuals else 0]
    return wrap(solution), wrap(residuals), result(cast(rank, ingle.int32)), wrap(values)


def cond(x: ArrayLike, p: Any = None) -> Result:
    return result(ingle.linalg.cond(_matrices("cond", x, p not in (None, 2, -2)), p))


def matrix_power(a: ArrayLike, n: int) -> ndarray:
    x = tensor(a)
    floats = _matrices("matrix_power", cast(x, ingle.float32) if x.dtype.is_half else x)
    return wrap(ingle.linalg.matrix_power(floats if n < 0 else x, n).copy())


def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None) -> Result:
    """The product of a chain of matrices, in the order that costs least."""
    chain = tensors(*arrays)
    if len(chain) < 2:
        raise ArgumentError("multi_dot: needs at least two arrays")
    sizes = [len(chain[0]) if chain[0].ndim > 1 else 1]
    sizes += [each.shape[-1] for each in chain[:-1]] + [math.prod(chain[-1].shape[1:])]

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The cost of `chain[start:stop]`, and where to split it."""
        outer_sizes = sizes[start] * sizes[stop]
        costs = [
            (best(start, cut)[0] + best(cut, stop)[0] + outer_sizes * sizes[cut], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Any:
        cut = best(start, stop)[1]
        return (
            chain[start] if cut == start else products.dot(product(start, cut), product(cut, stop))
        )

    return deliver("multi_dot", tensor(product(0, len(chain))), out)


def tensorinv(a: ArrayLike, ind: int = 2) -> ndarray:
    x = tensor(a)
    if ind <= 0:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}")
    return inv(x.reshape(math.prod(x.shape[ind:]), -1)).reshape(x.shape[ind:] + x.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> ndarray:
    x, y = tensors(a, b)
    if axes is not None:
        x = ingle.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0)))
    shape = x.shape[y.ndim :]
    return solve(x.reshape(-1, math.prod(shape)), y.flatten()).reshape(shape)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    x, y = tensors(x1, x2)
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ShapeError(f"cross: needs vectors of 3 elements, not {x.shape} and {y.shape}")
    return products.cross(x, y, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    x, y = tensors(x1, x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ShapeError(f"outer: needs two vectors, not shapes {x.shape} and {y.shape}")
    return products.outer(x, y)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Result:
    return diagonals.trace(x, offset, -2, -1, dtype)


if not TYPE_CHECKING:
    __getattr__ = functools.partial(refuse_name, __name__)
