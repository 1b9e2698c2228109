"""Covariance and correlation, of variables in rows and observations in columns."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ShapeError
from ingle.functions.arguments import as_real
from ingle.functions.elementwise.complex_numbers import conj
from ingle.functions.elementwise.exact_integers import difference
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.norms import p_norm
from ingle.ir.checks import REAL, check_kind
from ingle.tensor.dispatch import filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def _shifted_rows(op: str, x: Tensor) -> tuple[Tensor, DType]:
    """Each variable less its first observation, which removes a large offset exactly."""
    dtype = inexact_dtype(op, x)
    if not x.ndim:
        raise ShapeError(f"{op}: needs observations along an axis, got shape ()")
    rows = x[None] if x.ndim == 1 else x
    pivot = rows.detach()[..., :1]
    if x.dtype.is_integer:
        return difference(rows, pivot, dtypes.accumulator(dtype)), dtype
    return widened(rows) - pivot, dtype


def _weights(given: Tensor | None, rows: Tensor) -> Tensor:
    """NaN in place of a negative weight, since an error would need a read."""
    dtype = dtypes.real_part(rows.dtype)
    if given is None:
        return filled(rows.shape[-1:], 1, dtype, rows.device)
    check_kind("cov", check_tensor("cov", given).dtype, REAL, "weights")
    if given.shape != rows.shape[-1:]:
        raise ShapeError(
            f"cov: {rows.shape[-1]} observations need a weight each, not {given.shape}"
        )
    return where(given < 0, math.nan, converted(given, dtype))


def cov(
    x: Tensor,
    /,
    *,
    correction: float = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance of each pair of rows; for a vector, its variance. Leading axes are a batch.

    `fweights` count how often each column was observed, and `aweights` say how much it matters.
    """
    rows, dtype = _shifted_rows("cov", x)
    importance = _weights(aweights, rows)
    weights = _weights(fweights, rows) * importance
    total = weights.sum()
    shares = weights / total
    typical = 1 if aweights is None else (shares * importance).sum()
    freedom = total - as_real("cov", "correction", correction) * typical
    deviations = rows - (rows * shares).sum(-1, keepdims=True)
    result = (deviations * (weights / where(freedom > 0, freedom, math.nan))) @ conj(deviations).mT
    half = result * (0.5 if rows.shape[-1] else math.nan)
    result = half + conj(half).mT  # The weights round the two triangles differently.
    return converted(result[0, 0] if x.ndim == 1 else result, dtype)


def corrcoef(x: Tensor, /) -> Tensor:
    """Pearson's correlation of each pair of rows; NaN for a constant one."""
    rows, dtype = _shifted_rows("corrcoef", x)
    deviations = rows - rows.mean(-1, keepdims=True)
    directions = deviations / p_norm(deviations, 2, (rows.ndim - 1,), True)
    result = directions @ conj(directions).mT
    result = result if dtype.kind == "complex" else result.clip(-1, 1)
    return converted(result[0, 0] if x.ndim == 1 else result, dtype)
