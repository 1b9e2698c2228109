"""Triangular systems, solved on the device by matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.core.errors import ShapeError
from ingle.core.shapes import broadcast
from ingle.functions.creation import tril, triu
from ingle.functions.dtype_info import finfo
from ingle.functions.elementwise.complex_numbers import conj
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import concat, flip
from ingle.ir.library_ops import check_matrices
from ingle.tensor.batching import batching, broadcasting
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor

_BLOCK = 32
_REFINEMENTS = 2


def _lower_triangle(a: Tensor, unit: bool) -> Tensor:
    size = a.shape[-1]
    on_diagonal = positions(size, a.device, 1) == positions(size, a.device)
    return where(on_diagonal, 1, tril(a)) if unit else tril(a)


def _inverse(lower: Tensor) -> Tensor:
    """Each round joins the inverses of neighbouring diagonal blocks into one of twice the size."""
    size = lower.shape[-1]
    row, column = positions(size, lower.device, 1), positions(size, lower.device)
    inverse = where(row == column, 1 / where(row == column, lower, 1), 0)
    width = 1
    while width < size:
        is_joint = (row // width % 2 == 1) & (column // width == row // width - 1)
        inverse = where(is_joint, -(inverse @ (where(is_joint, lower, 0) @ inverse)), inverse)
        width *= 2
    return inverse


def _solve_block(lower: Tensor, inverse: Tensor, b: Tensor) -> Tensor:
    """`inverse @ b`, refined: alone, it leaves a residual that grows with the condition number."""
    x = inverse @ b
    for _ in range(_REFINEMENTS if x.size else 0):
        residual = b - lower @ x
        # A residual that is only rounding would be magnified into a false correction.
        rounding = (abs(lower) @ abs(x)).max(-2, keepdims=True) * (2 * finfo(x).eps)
        x = where(abs(residual).max(-2, keepdims=True) > rounding, x + inverse @ residual, x)
    return x


def _substitute(a: Tensor, b: Tensor, unit: bool) -> Tensor:
    """Forward substitution by blocks. The diagonal ones are inverted first, all at once."""
    size = a.shape[-1]
    if size <= _BLOCK:
        lower = _lower_triangle(a, unit)
        return _solve_block(lower, _inverse(lower), b)
    count = (size + _BLOCK - 1) // _BLOCK
    rows = positions(count, a.device, 2) * _BLOCK + positions(_BLOCK, a.device, 1)
    held = rows.clip(max=size - 1)  # The last block is filled up with an identity matrix.
    blocks = where(rows < size, a[..., held, held.mT], converted(rows == rows.mT, a.dtype))
    blocks = _lower_triangle(blocks, unit)
    inverses = _inverse(blocks)

    def solve(b: Tensor, first: int, last: int) -> Tensor:
        """The unknowns of a range of blocks. Halving it keeps most of the work in big products."""
        if last - first == 1:
            block = (..., first, slice(b.shape[-2]), slice(b.shape[-2]))
            return _solve_block(blocks[block], inverses[block], b)
        middle = (first + last) // 2
        start, cut, stop = first * _BLOCK, middle * _BLOCK, last * _BLOCK
        early = solve(b[..., : cut - start, :], first, middle)
        late = solve(b[..., cut - start :, :] - a[..., cut:stop, start:cut] @ early, middle, last)
        return concat([early, late], axis=-2)

    return solve(b, 0, count)


@composite()
def solve_triangular_(a: Tensor, b: Tensor, *, upper: bool, unit: bool) -> Tensor:
    if not upper:
        return _substitute(a, b, unit)
    return flip(_substitute(flip(a, axis=(-2, -1)), flip(b, axis=-2), unit), axis=-2)


def _gradients(
    g: Tensor, a: Tensor, out: Tensor, upper: bool, unit: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    g_b = apply(solve_triangular_, a.mT, g, upper=not upper, unit=unit)
    if not wanted[0]:
        return None, g_b
    g_a = -g_b @ out.mT
    return triu(g_a, k=int(unit)) if upper else tril(g_a, k=-int(unit)), g_b


joint_gradient(solve_triangular_, _gradients)
batching(broadcasting, solve_triangular_)


def _check_system(op: str, a: Tensor, b: Tensor, axis: int) -> None:
    check_matrices(op, a.shape, square=True)
    if not b.ndim or b.shape[axis if b.ndim > 1 else 0] != a.shape[-1]:
        raise ShapeError(f"{op}: matrices {a.shape} and right-hand sides {b.shape} don't align")
    broadcast(op, (a.shape[:-2], b.shape[:-2]))


def _solved(a: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    if b.ndim == 1:
        return _solved(a, b[:, None], upper, unit)[..., 0]
    return apply(solve_triangular_, a, b, upper=upper, unit=unit)


def solve_triangular(
    x1: Tensor, x2: Tensor, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The `y` with `x1 @ y == x2`, or without `left`, `y @ x1 == x2`. `x2` is as for `solve`.

    Only the `upper` or the lower triangle of `x1` is read. With `unitriangular`, its diagonal is
    taken to be 1. A 0 on the diagonal gives infinities or NaN.
    """
    dtype = inexact_dtype("solve_triangular", x1, x2)
    _check_system("solve_triangular", x1, x2, -2 if left else -1)
    a, b = (widened(converted(x, dtype)) for x in (x1, x2))
    if left:
        return converted(_solved(a, b, bool(upper), bool(unitriangular)), dtype)
    y = _solved(a.mT, b.mT if b.ndim > 1 else b, not upper, bool(unitriangular))
    return converted(y.mT if b.ndim > 1 else y, dtype)


def cholesky_solve(b: Tensor, factor: Tensor, /, *, upper: bool = False) -> Tensor:
    """`solve(a, b)`, given the `factor` that `cholesky(a, upper=upper)` returned."""
    dtype = inexact_dtype("cholesky_solve", b, factor)
    _check_system("cholesky_solve", factor, b, -2)
    wide, given = (widened(converted(x, dtype)) for x in (b, factor))
    lower = conj(given).mT if upper else given
    columns = _solved(lower, wide[:, None] if b.ndim == 1 else wide, False, False)
    y = _solved(conj(lower).mT, columns, True, False)
    return converted(y[..., 0] if b.ndim == 1 else y, dtype)
