"""The gradients of the factorizations, and the small matrix functions that they are written in."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingle.core.errors import AutodiffError
from ingle.core.shapes import Shape
from ingle.functions.creation import eye, tril
from ingle.functions.elementwise.complex_numbers import conj, real
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.linalg.triangular import solve_triangular_
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import concat, moveaxis
from ingle.ir import library_ops as library
from ingle.tensor.batching import Batch, batching, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import broadcasted
from ingle.tensor.rules import gradient, joint_gradient
from ingle.tensor.tensor import Tensor


def identity(shape: Shape, like: Tensor) -> Tensor:
    return broadcasted(eye(shape[-1], dtype=like.dtype, device=like.device), shape)


@composite()
def _inverse(x: Tensor) -> Tensor:
    return apply(library.solve, x, identity(x.shape, x))


def inverse(x: Tensor) -> Tensor:
    return apply(_inverse, x)


def _on_diagonal(x: Tensor) -> Tensor:
    return positions(x.shape[-1], x.device) == positions(x.shape[-1], x.device, 1)


def _with_diagonal(x: Tensor, values: Tensor) -> Tensor:
    return where(_on_diagonal(x), values[..., None], x)


def _safe_divide(x: Tensor, divisors: Tensor) -> Tensor:
    """`x / divisors` with 0 / 0 as 0: repeated values are harmless if their vectors are unused."""
    return x / where((divisors == 0) & (x == 0), 1, divisors)


def _gaps(values: Tensor) -> Tensor:
    """Each column's value less each row's, and 1 on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    return where(_on_diagonal(gaps), 1, gaps)


def _skew(x: Tensor) -> Tensor:
    return x - x.mT


def _right_solve(x: Tensor, a: Tensor) -> Tensor:
    """`x @ inverse(a)`."""
    return apply(library.solve, a.mT, x.mT).mT


def check_real(op: str, x: Tensor) -> None:
    if x.dtype.kind == "complex":
        raise AutodiffError(f"{op}: only real matrices have a gradient, not {x.dtype}")


def _solve_gradients(g: Tensor, a: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    g_b = apply(library.solve, a.mT, g)
    return -g_b @ out.mT, g_b


@composite()
def cofactors(x: Tensor) -> Tensor:
    """By way of the singular values, which also serves a singular matrix."""
    u, values, vh = apply_many(library.svd, x, complete=False)
    others = where(_on_diagonal(x), 1, values[..., None, :]).prod(-1)
    return (u * (others * apply(library.det, u @ vh)[..., None])[..., None, :]) @ vh


def _det_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if out.requires_grad or x.dtype.kind == "complex":
        return (g * out)[..., None, None] * inverse(x).mT
    is_finite = isfinite(x).all((-2, -1), keepdims=True)  # One mustn't fail the whole batch.
    upstream = g[..., None, None]
    slopes = apply(cofactors, where(is_finite, x, 0))
    return where(is_finite | (upstream == 0), slopes, math.nan) * upstream


def _slogdet_gradient(g: Sequence[Tensor], x: Tensor, out: Sequence[Tensor]) -> Tensor:
    """NaN for a singular matrix, unless the loss leaves it out."""
    check_real("slogdet", x)
    is_singular, upstream = (out[0] == 0)[..., None, None], g[1][..., None, None]
    slopes = inverse(where(is_singular, identity(x.shape, x), x)).mT
    return where(is_singular & (upstream != 0), math.nan, upstream) * slopes


def _cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    check_real("cholesky", out)
    lower = tril(out.mT @ g)
    symmetric = (lower + tril(lower, k=-1).mT) * 0.5
    half = apply(solve_triangular_, out.mT, symmetric, upper=True, unit=False)
    return apply(solve_triangular_, out.mT, half.mT, upper=True, unit=False).mT


def _reduced(g: Tensor, basis: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The gradient and the basis cut to `rank` columns, with the others' gradient folded in."""
    first, rest = basis[..., :rank], basis[..., rank:]
    if not rest.shape[-1]:
        return g, basis
    return g[..., :rank] - rest @ (g[..., rank:].mT @ first), first


def _qr_gradient(g: Sequence[Tensor], x: Tensor, out: Sequence[Tensor]) -> Tensor:
    check_real("qr", x)
    rank = min(x.shape[-2:])
    g_q, q = _reduced(g[0], out[0], rank)
    r, g_r, g_rest = out[1][..., :rank, :rank], g[1][..., :rank, :rank], g[1][..., :rank, rank:]
    g_q = g_q + x[..., rank:] @ g_rest.mT
    lower = tril(r @ g_r.mT - g_q.mT @ q)
    square = _right_solve(g_q + q @ (lower + tril(lower, k=-1).mT), r.mT)
    return concat([square, q @ g_rest], axis=-1)


def _svd_gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> Tensor:
    check_real("svd", out[0])
    values, rank = out[1], out[1].shape[-1]
    (g_u, u), (g_v, v) = _reduced(g[0], out[0], rank), _reduced(g[2].mT, out[2].mT, rank)
    turn_u, turn_v, columns = u.mT @ g_u, v.mT @ g_v, values[..., None, :]
    mixed = _skew(turn_u) * columns + values[..., None] * _skew(turn_v)
    inner = _safe_divide(_safe_divide(mixed, columns + values[..., None]), _gaps(values))
    left = u @ _with_diagonal(inner, g[1])
    if u.shape[-2] > rank:
        left = left + _safe_divide(g_u - u @ turn_u, columns)
    if v.shape[-2] > rank:
        return left @ v.mT + u @ _safe_divide(g_v - v @ turn_v, columns).mT
    return left @ v.mT


def _svdvals_gradient(g: Tensor, x: Tensor) -> Tensor:
    u, _, vh = apply_many(library.svd, x, complete=False)
    return conj((u * g[..., None, :]) @ vh)


@composite()
def known_singular_values(x: Tensor, u: Tensor, values: Tensor, vh: Tensor) -> Tensor:
    """`svdvals(x)`, given its factors with no history, which then serve the gradient."""
    return values * 1


def _known_values_gradient(g: Tensor, x: Tensor, u: Tensor, vh: Tensor) -> Tensor:
    return _svdvals_gradient(g, x) if x.requires_grad else conj((u * g[..., None, :]) @ vh)


def _eigh_gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> Tensor:
    values, vectors = out
    check_real("eigh", vectors)
    inner = _safe_divide(_skew(vectors.mT @ g[1]) * 0.5, _gaps(values))
    return vectors @ _with_diagonal(inner, g[0]) @ vectors.mT


def _eigvalsh_gradient(g: Tensor, x: Tensor) -> Tensor:
    _, vectors = apply_many(library.eigh, x)
    return (conj(vectors) * g[..., None, :]) @ vectors.mT


def _eig_gradient(g: Sequence[Tensor], out: Sequence[Tensor]) -> Tensor:
    values, vectors = out
    # The vectors keep a length of 1, so project out the gradient along each.
    upstream = g[1] - conj(vectors) * real((g[1] * vectors).sum(-2, keepdims=True))
    inner = _with_diagonal(_safe_divide(vectors.mT @ upstream, _gaps(values)), g[0])
    return apply(library.solve, vectors.mT, inner @ vectors.mT)


def _eigvals_gradient(g: Tensor, x: Tensor) -> Tensor:
    _, vectors = apply_many(library.eig, x)
    return apply(library.solve, vectors.mT, g[..., None] * vectors.mT)


def inverse_from_factors(u: Tensor, values: Tensor, vh: Tensor, rtol: Tensor) -> Tensor:
    kept = values > values[..., :1] * rtol
    return conj((u * where(kept, 1 / values, 0)[..., None, :]) @ vh).mT


@composite()
def pseudo_inverse(x: Tensor, rtol: Tensor) -> Tensor:
    u, values, vh = apply_many(library.svd, x, complete=False)
    return inverse_from_factors(u, values, vh, rtol)


def _pseudo_inverse_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """Unlike the gradient of the SVD, this needs no gaps between the singular values."""
    check_real("pinv", x)
    left, right = g.mT @ out @ out.mT, out.mT @ (out @ g.mT)
    return left - x @ (out @ left) + right - (right @ out) @ x - out.mT @ (g @ out.mT)


joint_gradient(library.solve, _solve_gradients)
gradient(_inverse, lambda g, out: -(out.mT @ g) @ out.mT)
gradient(known_singular_values, _known_values_gradient)
gradient(library.det, _det_gradient)
gradient(library.slogdet, _slogdet_gradient)
gradient(library.cholesky, _cholesky_gradient)
gradient(library.qr, _qr_gradient)
gradient(library.svd, _svd_gradient)
gradient(library.svdvals, _svdvals_gradient)
gradient(library.eigh, _eigh_gradient)
gradient(library.eigvalsh, _eigvalsh_gradient)
gradient(library.eig, _eig_gradient)
gradient(library.eigvals, _eigvals_gradient)
gradient(pseudo_inverse, _pseudo_inverse_gradient)


def _batched_solve(batch: Batch) -> Sequence[Tensor]:
    """A shared matrix is factorized once, with the examples as more right-hand sides."""
    if batch.mapped[0]:
        return with_leading_axis(batch)
    (a, b), (*rest, columns) = batch.operands, batch.call.output.shape
    (x,) = batch.apply(a, moveaxis(b, 0, -2).reshape(*rest, batch.size * columns))
    return [moveaxis(x.reshape(*rest, batch.size, columns), -2, 0)]


batching(_batched_solve, library.solve)
batching(with_leading_axis, library.det, library.slogdet, library.cholesky, library.qr, library.svd)
batching(with_leading_axis, library.svdvals, library.eigh, library.eigvalsh)
batching(with_leading_axis, library.eig, library.eigvals)
