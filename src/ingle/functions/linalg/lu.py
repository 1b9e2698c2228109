"""The LU factorization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.functions.creation import eye, tril, triu
from ingle.functions.linalg.triangular import solve_triangular
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.shape.indexing import positions, scatter_sum
from ingle.functions.shape.manipulation import concat
from ingle.ir import library_ops as library
from ingle.ir.library_ops import check_matrices
from ingle.tensor.batching import batching, with_leading_axis
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


class LUResult(NamedTuple):
    """What `lu` returns."""

    P: Tensor
    L: Tensor
    U: Tensor


def _unpacked(packed: Tensor) -> tuple[Tensor, Tensor]:
    rows, rank = packed.shape[-2], min(packed.shape[-2:])
    ones = eye(rows, rank, dtype=packed.dtype, device=packed.device)
    return tril(packed[..., :rank], k=-1) + ones, triu(packed[..., :rank, :])


def lu(x: Tensor, /) -> LUResult:
    """A permutation `P`, a lower `L` with a diagonal of 1 and an upper `U`: `x == P @ L @ U`.

    Each pivot is the greatest element left in its column. A singular matrix has factors too.
    """
    dtype = inexact_dtype("lu", x)
    check_matrices("lu", x.shape)
    packed, order = apply_many(library.lu, widened(converted(x, dtype)))
    permutation = positions(x.shape[-2], x.device, 1) == order[..., None, :]
    return LUResult(*(converted(each, dtype) for each in (permutation, *_unpacked(packed))))


def _lu_gradient(g_first: Tensor, out: Sequence[Tensor]) -> Tensor:
    """The rows below the leading square, or the columns beside it, are folded into it first."""
    packed, order = out
    rank = min(packed.shape[-2:])
    lower, upper = _unpacked(packed[..., :rank, :rank])

    def by_lower(y: Tensor) -> Tensor:
        return solve_triangular(lower.mT, y, upper=True, unitriangular=True)

    def by_upper(y: Tensor) -> Tensor:
        return solve_triangular(upper.mT, y, upper=False, left=False)

    g_lower = g_upper = g_first[..., :rank, :rank]
    is_tall, rest = packed.shape[-2] > rank, []
    if is_tall:
        rest = [by_upper(g_first[..., rank:, :])]
        g_upper = g_upper - packed[..., rank:, :].mT @ rest[0]
    elif packed.shape[-1] > rank:
        rest = [by_lower(g_first[..., rank:])]
        g_lower = g_lower - rest[0] @ packed[..., rank:].mT
    square = by_upper(by_lower(tril(lower.mT @ g_lower, k=-1) + triu(g_upper @ upper.mT)))
    pivoted = concat([square, *rest], axis=-2 if is_tall else -1)
    return scatter_sum(pivoted, order[..., None], packed.ndim - 2, packed.shape[-2])


gradient(library.lu, _lu_gradient)
batching(with_leading_axis, library.lu)
