"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ArgumentTypeError
from ingle.core.public import public
from ingle.functions.arguments import as_count
from ingle.numpy import linalg
from ingle.numpy.arrays import ArrayLike, Result, ndarray
from ingle.numpy.calculus import convolve
from ingle.numpy.conversion import array, asarray, is_number
from ingle.numpy.creation import arange, eye, ones, zeros, zeros_like
from ingle.numpy.diagonals import vander
from ingle.numpy.joining import concatenate
from ingle.numpy.rounding import allclose, array_equal
from ingle.numpy.searching import trim_zeros
from ingle.numpy.shapes import atleast_1d
from ingle.numpy.sorting import sort
from ingle.numpy.tiling import pad

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub",
    "polyval", "roots",
]  # fmt: skip


def _coefficients(p: ArrayLike) -> ndarray:
    return p.coeffs if isinstance(p, poly1d) else atleast_1d(p)


def _like(found: ndarray, *given: Any) -> Result:
    return poly1d(found) if any(isinstance(each, poly1d) for each in given) else found


def _trimmed(p: ArrayLike) -> ndarray:
    given = _coefficients(p)
    if given.ndim != 1:
        raise ArgumentError(f"a polynomial's coefficients are a vector, not shape {given.shape}")
    kept = trim_zeros(given, "f")
    return kept if kept.size else zeros(1, given.dtype)


def poly(seq_of_zeros: ArrayLike) -> Result:
    zeros_ = atleast_1d(seq_of_zeros)
    if zeros_.ndim == 2 and zeros_.shape[0] == zeros_.shape[1] != 0:
        zeros_ = linalg.eigvals(zeros_)
    elif zeros_.ndim != 1:
        raise ArgumentError(f"poly: needs a vector or a square matrix, not shape {zeros_.shape}")
    if not zeros_.size:
        return 1.0
    zeros_ = zeros_ if zeros_.dtype.char in "fdFD" else zeros_.astype(float)
    one = ones(1, zeros_.dtype)
    factors = [concatenate([one, -zeros_[i : i + 1]]) for i in range(zeros_.size)]
    found = functools.reduce(convolve, factors)
    is_real = zeros_.dtype.kind != "c" or array_equal(sort(zeros_), sort(zeros_.conj()))
    return found.real if is_real else found


def roots(p: ArrayLike) -> ndarray:
    if not (given := _trimmed(p)).any():
        return array([])
    kept = trim_zeros(given, "b")
    kept = kept if kept.dtype.kind in "fc" else kept.astype(float)
    found = array([])
    if kept.size > 1:
        companion = eye(kept.size - 1, k=-1, dtype=kept.dtype)
        companion[0] = -kept[1:] / kept[0]
        found = linalg.eigvals(companion)
    return pad(found, (0, given.size - kept.size))


def polyval(p: ArrayLike, x: ArrayLike) -> Result:
    x = x if isinstance(x, poly1d) else asarray(x)
    total: Any = 0 if isinstance(x, poly1d) else zeros_like(x)
    for coefficient in _coefficients(p):
        total = total * x + coefficient
    return total


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[ndarray]:
    both = _coefficients(a1), _coefficients(a2)
    return [pad(each, (max(map(len, both)) - len(each), 0)) for each in both]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Result:
    left, right = _aligned(a1, a2)
    return _like(left + right, a1, a2)


def polysub(a1: ArrayLike, a2: ArrayLike) -> Result:
    left, right = _aligned(a1, a2)
    return _like(left - right, a1, a2)


def polymul(a1: ArrayLike, a2: ArrayLike) -> Result:
    return _like(convolve(_trimmed(a1), _trimmed(a2)), a1, a2)


def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Result, Result]:
    divisor = _coefficients(v) + 0.0
    rest = _coefficients(u) + 0.0 + zeros_like(divisor[:1])
    quotient = zeros(max(len(rest) - len(divisor) + 1, 1), rest.dtype)
    for power in range(len(rest) - len(divisor) + 1):
        quotient[power] = rest[power] / divisor[0]
        rest[power : power + len(divisor)] -= quotient[power] * divisor
    while len(rest) > 1 and allclose(rest[0], 0):
        rest = rest[1:]
    return _like(quotient, u, v), _like(rest, u, v)


def polyder(p: ArrayLike, m: int = 1) -> Result:
    found = _coefficients(p)
    for _ in range(as_count("polyder", "m", m)):
        found = found[:-1] * arange(len(found) - 1, 0, -1)
    return _like(found, p)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Result:
    found, constants = _coefficients(p), atleast_1d(0.0 if k is None else k)
    if 1 < len(constants) < as_count("polyint", "m", m):
        raise ArgumentError(f"polyint: {m} integrations need one constant, or one each")
    for step in range(m):
        constant = constants[step % len(constants), None]
        found = concatenate([found / arange(len(found), 0, -1), constant])
    return _like(found, p)


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Result:
    x, y, order = asarray(x) + 0.0, asarray(y) + 0.0, as_count("polyfit", "deg", int(deg)) + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise ArgumentTypeError(f"polyfit: can't fit values of shape {y.shape} at {x.shape}")
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    basis = vander(x, order)
    if w is not None:
        basis, y = basis * asarray(w)[:, None], (y.T * asarray(w)).T
    scale = linalg.norm(basis, axis=0)  # Columns of one size condition the problem better.
    basis = basis / scale
    found, residuals, rank, singular_values = linalg.lstsq(basis, y, rcond)
    found = (found.T / scale).T
    if full:
        return found, residuals, rank, singular_values, rcond
    if rank != order:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return found
    if cov != "unscaled" and len(x) <= order:
        raise ArgumentError(f"polyfit: scaling the covariance needs more than {order} points")
    spread = linalg.inv(basis.T @ basis) / (scale[:, None] * scale)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return found, (spread if y.ndim == 1 else spread[:, :, None]) * factor


@public("ingle.numpy")
class poly1d:
    """A polynomial that can be called, and has the operators of arithmetic."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, c_or_r: ArrayLike, r: bool = False, variable: str | None = None) -> None:
        self.coeffs, self.variable = _trimmed(poly(c_or_r) if r else c_or_r), variable or "x"

    @property
    def coefficients(self) -> ndarray:
        return self.coeffs

    @property
    def order(self) -> int:
        return len(self.coeffs) - 1

    @property
    def roots(self) -> ndarray:
        return roots(self)

    c, coef, o, r = coefficients, coefficients, order, roots

    def __call__(self, x: ArrayLike) -> Result:
        return polyval(self, x)

    def deriv(self, m: int = 1) -> poly1d:
        return polyder(self, m)

    def integ(self, m: int = 1, k: ArrayLike = 0) -> poly1d:
        return polyint(self, m, k)

    def __len__(self) -> int:
        return self.order

    def __iter__(self) -> Iterator[Result]:
        return iter(self.coeffs)

    def __getitem__(self, power: int) -> Result:
        return self.coeffs[self.order - power] if 0 <= power <= self.order else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.coeffs.__array__(dtype, copy)

    def __repr__(self) -> str:
        return repr(np.poly1d(self.coeffs.numpy()))

    def __str__(self) -> str:
        return str(np.poly1d(self.coeffs.numpy(), variable=self.variable))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and array_equal(self.coeffs, other.coeffs)

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __add__(self, other: ArrayLike) -> poly1d:
        return polyadd(self, other)

    def __sub__(self, other: ArrayLike) -> poly1d:
        return polysub(self, other)

    def __rsub__(self, other: ArrayLike) -> poly1d:
        return polysub(other, self)

    def __mul__(self, other: ArrayLike) -> poly1d:
        return polymul(self, other)

    def __truediv__(self, other: ArrayLike) -> Any:
        return poly1d(self.coeffs / other) if is_number(other) else polydiv(self, other)

    def __pow__(self, power: int) -> poly1d:
        return functools.reduce(polymul, [self] * as_count("poly1d", "a power", power), poly1d(1))

    __radd__, __rmul__ = __add__, __mul__
