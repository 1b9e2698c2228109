"""Norms, diagonals, powers and products of vectors and matrices."""

from __future__ import annotations

import math
from typing import Literal

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Axes, as_integer, broadcast, wrap_axis
from ingle.functions.arguments import sorted_axes
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.dtype_info import result_type
from ingle.functions.linalg.factorization_gradients import identity
from ingle.functions.linalg.factorizations import inv, svdvals
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.norms import p_norm
from ingle.functions.shape.manipulation import moveaxis, placed, stack, unstack
from ingle.ir.checks import NUMERIC, check_kind
from ingle.ir.library_ops import check_matrices
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.placement import alias, snapshot
from ingle.tensor.tensor import Tensor


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of 3 along an axis. The other axes broadcast."""
    for x in (x1, x2):
        check_kind("cross", check_tensor("cross", x).dtype, NUMERIC)
    rank = min(x1.ndim, x2.ndim)
    axis = wrap_axis("cross", axis, rank) - rank
    if not x1.shape[axis] == x2.shape[axis] == 3:
        raise ShapeError(f"cross: axis {axis} of shapes {x1.shape} and {x2.shape} must have size 3")
    broadcast("cross", (x1.shape, x2.shape))
    return converted(apply(_cross, x1, x2, axis=axis), result_type(x1, x2))


@derived_gradient
@composite()
def _cross(x1: Tensor, x2: Tensor, *, axis: int) -> Tensor:
    a, b = (unstack(widened(x), axis=axis) for x in (x1, x2))
    parts = stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=-1)
    return moveaxis(parts, -1, axis)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    if not check_tensor("outer", x1).ndim == check_tensor("outer", x2).ndim == 1:
        raise ShapeError(f"outer: needs two vectors, got shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def kron(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The Kronecker product: a copy of `x2` for each element of `x1`, scaled by it."""
    rank = max(check_tensor("kron", x1).ndim, check_tensor("kron", x2).ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (x1, x2))
    factors = reshaped(x1, tuple(each for size in outer for each in (size, 1)))
    block = reshaped(x2, tuple(each for size in inner for each in (1, size)))
    return reshaped(factors * block, tuple(a * b for a, b in zip(outer, inner, strict=True)))


def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """A square matrix with a vector on its `k`-th diagonal and 0 elsewhere, or the reverse."""
    k = as_integer("diag", "k", k)
    if check_tensor("diag", x).ndim not in (1, 2):
        raise ShapeError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    if x.ndim == 2:
        return alias(diagonal(x, offset=k))
    size = x.size + abs(k)
    start = (k if k >= 0 else -k * size) if x.size else 0
    flat = placed(x, (size * size,), (start,), (size + 1 if x.size > 1 else 1,))
    return reshaped(flat, (size, size))


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix; above the main one, for a positive offset."""
    check_matrices("diagonal", check_tensor("diagonal", x).shape)
    offset, (*batch, rows, columns) = as_integer("diagonal", "offset", offset), x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    flat = reshaped(x, (*batch, rows * columns))
    start, step = row * columns + column, columns + 1
    return snapshot(flat[..., start : start + count * step : step])


def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of each matrix's `diagonal`."""
    check_matrices("trace", check_tensor("trace", x).shape)
    return diagonal(x, offset=offset).sum(-1, dtype=dtype)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Each matrix to an integer power, by repeated squaring. A negative power inverts first."""
    check_matrices("matrix_power", check_tensor("matrix_power", x).shape, square=True)
    check_kind("matrix_power", x.dtype, NUMERIC)
    if (n := as_integer("matrix_power", "n", n)) == 0:
        return identity(x.shape, x)
    result = base = inv(widened(x)) if n < 0 else alias(widened(x))
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return converted(result, x.dtype) if x.dtype.is_half else result


@autocasts_to_float32
def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along some axes; by default, all.

    An order of 0 counts the nonzero elements, and the infinities give the extreme magnitudes.
    """
    dtype = inexact_dtype("vector_norm", x)
    if number_type(ord) not in (int, float) or math.isnan(ord):
        raise ArgumentError(f"vector_norm: ord is a real number, not {ord!r}")
    norm = p_norm(converted(x, dtype), ord, sorted_axes("vector_norm", x, axis), bool(keepdims))
    return converted(norm, dtypes.real_part(dtype))


@autocasts_to_float32
def matrix_norm(
    x: Tensor, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Tensor:
    """A norm of each matrix.

    "fro" is the root of the sum of squares, and "nuc" the sum of the singular values. 1, 2 and
    infinity give the greatest column sum, singular value and row sum; their negatives, the least.
    """
    dtype = inexact_dtype("matrix_norm", x)
    check_matrices("matrix_norm", x.shape)
    wide, order = widened(converted(x, dtype)), ord.strip().lower() if isinstance(ord, str) else ord
    if order in ("fro", None):
        norm = vector_norm(wide, axis=(-2, -1))
    elif order == "nuc":
        norm = svdvals(wide).sum(-1)
    elif not isinstance(order, str) and number_type(order) and abs(order) in (1, 2, math.inf):
        sizes = svdvals(wide) if abs(order) == 2 else abs(wide).sum(-2 if abs(order) == 1 else -1)
        norm = vector_norm(sizes, axis=-1, ord=math.copysign(math.inf, order))
    else:
        raise ArgumentError(f"matrix_norm: ord is 'fro', 'nuc', or ±1, ±2 or ±inf, not {ord!r}")
    return converted(reshaped(norm, norm.shape + (1, 1) * bool(keepdims)), dtypes.real_part(dtype))
