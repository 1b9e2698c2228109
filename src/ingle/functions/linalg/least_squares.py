"""Least squares, and the condition number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import broadcast
from ingle.functions.elementwise.complex_numbers import conj
from ingle.functions.elementwise.logic import isnan, where
from ingle.functions.linalg.factorization_gradients import (
    check_real,
    identity,
    inverse_from_factors,
    known_singular_values,
    pseudo_inverse,
)
from ingle.functions.linalg.factorizations import inv, relative_tolerance, slogdet, svdvals
from ingle.functions.linalg.matrices import matrix_norm
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.norms import safe_scale
from ingle.ir import library_ops as library
from ingle.ir.library_ops import check_matrices
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor


class LstsqResult(NamedTuple):
    """What `lstsq` returns."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@composite()
def _least_squares(
    a: Tensor, b: Tensor, rtol: Tensor, u: Tensor, values: Tensor, vh: Tensor
) -> Tensor:
    """The factors of `a` meet `b` one by one: forming the pseudo-inverse spoils the residual."""
    kept = (values > values[..., :1] * rtol)[..., None]
    return conj(vh).mT @ where(kept, (conj(u).mT @ b) / values[..., None], 0)


def _least_squares_gradients(
    g: Tensor, operands: Sequence[Tensor], out: Tensor
) -> list[Tensor | None]:
    a, b, rtol, u, values, vh = operands
    check_real("lstsq", a)
    if a.requires_grad:  # A higher derivative needs the inverse's history.
        inverse = apply(pseudo_inverse, a, rtol)
    else:
        inverse = inverse_from_factors(u, values, vh, rtol)
    g_b = inverse.mT @ g
    unit = safe_scale(a, 2, (a.ndim - 2, a.ndim - 1))  # The inverse's square may be out of range.
    by_residual = ((b - a @ out) / unit) @ (inverse @ (g_b * unit)).mT
    by_null_space = (inverse.mT @ out) @ (g - a.mT @ g_b).mT
    return [by_residual + by_null_space - g_b @ out.mT, g_b, *[None] * 4]


joint_gradient(_least_squares, _least_squares_gradients)


def lstsq(x1: Tensor, x2: Tensor, /, *, rtol: float | Tensor | None = None) -> LstsqResult:
    """The shortest `y` that minimises the norm of `x1 @ y - x2`, where `x2` is as for `solve`.

    The residuals are each column's sum of squared errors, at any rank. `rtol` is as for `pinv`.
    """
    dtype = inexact_dtype("lstsq", x1, x2)
    check_matrices("lstsq", x1.shape)
    a, b = (widened(converted(x, dtype)) for x in (x1, x2[:, None] if x2.ndim == 1 else x2))
    if b.shape[-2:-1] != a.shape[-2:-1]:
        raise ShapeError(f"lstsq: matrices {x1.shape} and right-hand sides {x2.shape} don't align")
    broadcast("lstsq", (a.shape[:-2], b.shape[:-2]))
    tolerance = relative_tolerance("lstsq", a, rtol)
    factors = apply_many(library.svd, a.detach(), complete=False)
    values = apply(known_singular_values, a, *factors)
    solution = apply(_least_squares, a, b, tolerance, *factors)
    residuals = (abs(a @ solution - b) ** 2).sum(-2)
    return LstsqResult(
        converted(solution[..., 0] if x2.ndim == 1 else solution, dtype),
        converted(residuals, dtypes.real_part(dtype)),
        (values > values[..., :1] * tolerance).sum(-1),
        converted(values, dtypes.real_part(dtype)),
    )


def cond(x: Tensor, /, p: float | Literal["fro", "nuc"] | None = None) -> Tensor:
    """The `matrix_norm` of order `p` times that of the inverse; infinite for a singular matrix.

    The default order is 2, which with -2 also serves matrices that aren't square.
    """
    dtype = inexact_dtype("cond", x)
    is_spectral = p is None or (isinstance(p, int | float) and abs(p) == 2)
    check_matrices("cond", x.shape, square=not is_spectral)
    if 0 in x.shape[-2:]:
        raise ShapeError(f"cond: the matrices of shape {x.shape} are empty")
    wide = widened(converted(x, dtype))
    if is_spectral:
        values = svdvals(wide)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return converted(where(isnan(ratio), math.inf, ratio), dtypes.real_part(dtype))
    is_singular = slogdet(wide.detach()).sign == 0
    inverse = inv(where(is_singular[..., None, None], identity(x.shape, wide), wide))
    product = matrix_norm(wide, ord=p) * matrix_norm(inverse, ord=p)
    return converted(where(is_singular, math.inf, product), dtypes.real_part(dtype))
