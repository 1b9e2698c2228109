"""Factorizations and Fourier transforms: ops with no decomposition, which a library computes.

A backend may offer its own kernel. Otherwise NumPy's LAPACK and pocketfft serve, on the host.
The factorizations work on the last two axes.
"""

from __future__ import annotations

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import AxisError, DTypeError, ShapeError
from ingle.core.promotion import complex_of
from ingle.core.shapes import Shape, with_size
from ingle.ir.checks import shared_dtype
from ingle.ir.op import Spec, primitive

_REAL = (dtypes.float32, dtypes.float64)


def _check_dtype(op: str, x: Spec, *allowed: DType) -> None:
    if x.dtype not in allowed:
        raise DTypeError(f"{op}: needs {' or '.join(map(str, allowed))}, not {x.dtype}")


def check_matrices(op: str, shape: Shape, square: bool = False) -> None:
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise ShapeError(f"{op}: needs {'square ' * square}matrices, got shape {shape}")


def _batch(op: str, x: Spec, square: bool = True) -> Shape:
    _check_dtype(op, x, *_REAL, *dtypes.COMPLEX)
    check_matrices(op, x.shape, square)
    return x.shape[:-2]


@primitive()
def cholesky(x: Spec) -> Spec:
    """The lower factor, from the lower triangle."""
    _batch("cholesky", x)
    return x


@primitive()
def solve(a: Spec, b: Spec) -> Spec:
    _batch("solve", a)
    if b.shape[:-1] != a.shape[:-1]:
        raise ShapeError(f"solve: matrices {a.shape} and right-hand sides {b.shape} don't align")
    return Spec(b.shape, shared_dtype("solve", a, b))


@primitive()
def lu(x: Spec) -> tuple[Spec, Spec]:
    """Both factors in one matrix, less the lower one's diagonal of 1, and the order of the rows."""
    return x, Spec((*_batch("lu", x, square=False), x.shape[-2]), dtypes.int32)


@primitive()
def det(x: Spec) -> Spec:
    return Spec(_batch("det", x), x.dtype)


@primitive()
def slogdet(x: Spec) -> tuple[Spec, Spec]:
    batch = _batch("slogdet", x)
    return Spec(batch, x.dtype), Spec(batch, dtypes.real_part(x.dtype))


@primitive()
def qr(x: Spec, *, complete: bool) -> tuple[Spec, Spec]:
    batch, (rows, columns) = _batch("qr", x, square=False), x.shape[-2:]
    inner = rows if complete else min(rows, columns)
    return Spec((*batch, rows, inner), x.dtype), Spec((*batch, inner, columns), x.dtype)


@primitive()
def svdvals(x: Spec) -> Spec:
    """In descending order."""
    return Spec((*_batch("svd", x, square=False), min(x.shape[-2:])), dtypes.real_part(x.dtype))


@primitive()
def svd(x: Spec, *, complete: bool) -> tuple[Spec, Spec, Spec]:
    values, (*batch, rows, columns) = svdvals.call(x).output, x.shape
    left, right = (rows, columns) if complete else values.shape[-1:] * 2
    return Spec((*batch, rows, left), x.dtype), values, Spec((*batch, right, columns), x.dtype)


@primitive()
def eigvalsh(x: Spec) -> Spec:
    """In ascending order, from the lower triangle."""
    return Spec((*_batch("eigh", x), x.shape[-1]), dtypes.real_part(x.dtype))


@primitive()
def eigh(x: Spec) -> tuple[Spec, Spec]:
    return eigvalsh.call(x).output, x


@primitive()
def eigvals(x: Spec) -> Spec:
    return Spec((*_batch("eig", x), x.shape[-1]), complex_of(x.dtype))


@primitive()
def eig(x: Spec) -> tuple[Spec, Spec]:
    return eigvals.call(x).output, Spec(x.shape, complex_of(x.dtype))


def _check_signal(op: str, shape: Shape, axes: Shape) -> None:
    if not axes or len(set(axes)) < len(axes) or not set(axes) <= set(range(len(shape))):
        raise AxisError(f"{op}: axes {axes} don't fit a tensor with {len(shape)} axes")
    if any(shape[axis] < 1 for axis in axes):
        raise ShapeError(f"{op}: shape {shape} has no elements along axes {axes}")


def _halved(shape: Shape, axis: int) -> Shape:
    return with_size(shape, axis, shape[axis] // 2 + 1)


@primitive()
def fft(x: Spec, *, axes: Shape, inverse: bool) -> Spec:
    """No transform is scaled, in either direction."""
    _check_dtype("fft", x, *dtypes.COMPLEX)
    _check_signal("fft", x.shape, axes)
    return x


@primitive()
def rfft(x: Spec, *, axes: Shape) -> Spec:
    """The last of `axes` keeps its frequencies from 0 up."""
    _check_dtype("rfft", x, *_REAL)
    _check_signal("rfft", x.shape, axes)
    return Spec(_halved(x.shape, axes[-1]), complex_of(x.dtype))


@primitive()
def irfft(x: Spec, *, axes: Shape, size: int) -> Spec:
    """`size` is the result's, along the last of `axes`."""
    _check_dtype("irfft", x, *dtypes.COMPLEX)
    _check_signal("irfft", x.shape, axes)
    shape = with_size(x.shape, axes[-1], size)
    if size < 1 or _halved(shape, axes[-1]) != x.shape:
        raise ShapeError(f"irfft: shape {x.shape} isn't the spectrum of shape {shape}")
    return Spec(shape, dtypes.real_part(x.dtype))
