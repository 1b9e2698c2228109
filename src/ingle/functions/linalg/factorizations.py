"""Matrix factorizations and what rests on them, over the last two axes.

Half types compute in float32 and round once. Integers become the default float.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ShapeError
from ingle.core.shapes import broadcast, check_broadcasts_to
from ingle.functions.arguments import as_choice, as_real
from ingle.functions.creation import tril
from ingle.functions.dtype_info import finfo
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.linalg.factorization_gradients import (
    inverse,
    known_singular_values,
    pseudo_inverse,
)
from ingle.functions.precision import inexact_dtype
from ingle.functions.shape.manipulation import moveaxis
from ingle.ir import library_ops as library
from ingle.ir.library_ops import check_matrices
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.tensor import Tensor


class EigResult(NamedTuple):
    """The eigenvalues, and the eigenvectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _matrices(op: str, x: Tensor, square: bool = True) -> tuple[Tensor, DType]:
    """`x` in the dtype to compute in, and the dtype that real results are rounded to."""
    dtype = inexact_dtype(op, x)
    check_matrices(op, x.shape, square)
    return converted(x, dtypes.accumulator(dtype)), dtype


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    return converted(x, dtype) if dtype.is_half and x.dtype.kind == "float" else x


def _factor(op: Op, x: Tensor, square: bool = True, **attrs: bool) -> list[Tensor]:
    x, dtype = _matrices(op.name, x, square)
    return [_rounded(each, dtype) for each in apply_many(op, x, **attrs)]


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The triangular `L` with `x == L @ conj(L).mT`, or with `upper` its conjugate transpose.

    Only the triangle that is asked for is read.
    """
    check_matrices("cholesky", check_tensor("cholesky", x).shape, square=True)
    (factor,) = _factor(library.cholesky, x.mT if upper else x)
    return factor.mT if upper else factor


def det(x: Tensor, /) -> Tensor:
    """The determinant."""
    return _factor(library.det, x)[0]


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The determinant's sign, and the log of its magnitude, which doesn't overflow."""
    return SlogdetResult(*_factor(library.slogdet, x))


def eig(x: Tensor, /) -> EigResult:
    """The complex eigenvalues, in no order, and unit eigenvectors as columns."""
    return EigResult(*_factor(library.eig, x))


def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eig`."""
    return _factor(library.eigvals, x)[0]


def _nan_unless_finite(values: Tensor, x: Tensor) -> Tensor:
    """NaN eigenvalues where the lower triangle isn't finite: LAPACK may return finite ones."""
    return where(isfinite(tril(x.detach())).all((-2, -1))[..., None], values, math.nan)


def eigh(x: Tensor, /) -> EigResult:
    """`eig` for Hermitian matrices, of which the lower triangle is read. The values ascend."""
    values, vectors = _factor(library.eigh, x)
    return EigResult(_nan_unless_finite(values, x), vectors)


def eigvalsh(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eigh`."""
    return _nan_unless_finite(_factor(library.eigvalsh, x)[0], x)


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns `Q` and an upper triangle `R`. A "complete" `Q` is square."""
    name = as_choice("qr", "the mode", mode, "reduced", "complete")
    return QRResult(*_factor(library.qr, x, square=False, complete=name == "complete"))


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition. `S` descends; `full_matrices` makes `U` and `Vh` square."""
    return SVDResult(*_factor(library.svd, x, square=False, complete=bool(full_matrices)))


def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, in descending order."""
    x, dtype = _matrices("svdvals", x, square=False)
    if not x.requires_grad:
        return _rounded(apply(library.svdvals, x), dtype)
    factors = apply_many(library.svd, x.detach(), complete=False)
    return _rounded(apply(known_singular_values, x, *factors), dtype)


def inv(x: Tensor, /) -> Tensor:
    """The inverse."""
    x, dtype = _matrices("inv", x)
    return _rounded(inverse(x), dtype)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The `y` with `x1 @ y == x2`, where `x2` is one vector, or matrices that broadcast."""
    dtype = inexact_dtype("solve", x1, x2)
    check_matrices("solve", x1.shape, square=True)
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    if x2.shape[-2:-1] != x1.shape[-1:]:
        raise ShapeError(f"solve: matrices {x1.shape} and right-hand sides {x2.shape} don't align")
    if x1.ndim == 2 < x2.ndim and x2.size:  # One factorization serves the whole batch.
        columns = moveaxis(x2, -2, 0)
        return moveaxis(solve(x1, columns.flatten(1)).reshape(columns.shape), 0, -2)
    batch, wide = broadcast("solve", (x1.shape[:-2], x2.shape[:-2])), dtypes.accumulator(dtype)
    a, b = (broadcasted(converted(x, wide), batch + x.shape[-2:]) for x in (x1, x2))
    return _rounded(apply(library.solve, a, b), dtype)


def relative_tolerance(op: str, x: Tensor, rtol: float | Tensor | None) -> Tensor:
    """Shaped to broadcast against the singular values."""
    dtype = dtypes.real_part(x.dtype)
    if not isinstance(rtol, Tensor):
        default = max(x.shape[-2:]) * finfo(dtype).eps
        return filled((), default if rtol is None else as_real(op, "rtol", rtol), dtype, x.device)
    check_broadcasts_to(f"{op}'s rtol", rtol.shape, x.shape[:-2])
    return reshaped(converted(rtol.detach(), dtype), (*rtol.shape, 1))


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest.

    `rtol` defaults to the longer side times the epsilon of the dtype that is computed in.
    """
    x, _ = _matrices("matrix_rank", x, square=False)
    values = apply(library.svdvals, x.detach())
    return (values > values[..., :1] * relative_tolerance("matrix_rank", x, rtol)).sum(-1)


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse, from the singular values that `matrix_rank` counts."""
    x, dtype = _matrices("pinv", x, square=False)
    return _rounded(apply(pseudo_inverse, x, relative_tolerance("pinv", x, rtol)), dtype)
