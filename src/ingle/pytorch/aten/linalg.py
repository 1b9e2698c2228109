"""Matrix products, factorizations, distances and Fourier transforms."""

from __future__ import annotations

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.pytorch.aten.table import Results, Sizes, aten, cast, define, pulled_back
from ingle.tensor.tensor import Tensor

define("matmul mm bmm mv dot", ingle.matmul)
define("linear", ingle.linear)
define("bilinear", ingle.bilinear)


@aten("einsum")
def _einsum(equation: str, tensors: Sequence[Tensor], _path: Any) -> Tensor:
    """PyTorch sums over an ellipsis that the result leaves out."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "..." in output or "..." not in inputs:
        return ingle.einsum(equation, *tensors)
    kept = ingle.einsum(f"{inputs}->...{output}", *tensors)
    return kept.sum(tuple(range(kept.ndim - len(output))), dtype=kept.dtype)


@aten("_trilinear")
def _trilinear(*arguments: Any) -> Tensor:
    """The product of three tensors, each of which lacks some axes, summed over some others."""
    tensors, lacking, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = string.ascii_letters[: tensors[0].ndim + len(lacking[0])]
    *inputs, output = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in axes)
        for axes in (*lacking, summed)
    )
    return ingle.einsum(f"{','.join(inputs)}->{output}", *tensors)


@aten("addmm baddbmm addmv")
def _add_product(bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    if beta == alpha == 1 and y.ndim == 2 and bias.shape == y.shape[1:]:
        return ingle.linear(x, y.mT, bias)
    if not x.dtype.is_inexact:
        beta, alpha = int(beta), int(alpha)
    product: Tensor = x @ y if alpha == 1 else (x @ y) * alpha
    if beta == 0:  # The bias then counts for nothing, even if it is NaN.
        return product
    result: Tensor = product + (bias if beta == 1 else bias * beta)
    return result


@aten("addbmm")
def _add_products(bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _add_product(bias, x.swapaxes(0, 1).flatten(1), y.flatten(0, 1), beta, alpha)


@aten("_grouped_mm transformers.grouped_mm_fallback")
def _grouped_product(x: Tensor, weights: Tensor, ends: Tensor | None, *_options: Any) -> Tensor:
    """A mixture of experts: each run of rows, up to its end, has a matrix of its own."""
    if ends is None:
        return x @ weights
    edges = [0, *ends.tolist()]
    runs = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    if weights.ndim == 2 == x.ndim:
        return ingle.stack([x[:, run] @ weights[run] for run in runs])
    if weights.ndim == 2:
        parts = [each @ weights[:, run] for each, run in zip(x, runs, strict=True)]
        return ingle.pad(ingle.concat(parts, axis=1), ((0, 0), (0, weights.shape[1] - edges[-1])))
    parts = [x[run] @ each for each, run in zip(weights, runs, strict=True)]
    return ingle.pad(ingle.concat(parts), ((0, x.shape[0] - edges[-1]), (0, 0)))


@aten("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, _mode: int | None = None) -> Tensor:
    return ingle.cdist(x, y, p=p)


@aten("_pdist_forward")
def _pair_distances(x: Tensor, p: float) -> Tensor:
    first, second = np.triu_indices(x.shape[0], 1)
    return ingle.linalg.vector_norm(x[first] - x[second], axis=-1, ord=p)


@aten("_cdist_backward")
def _distances_backward(g: Tensor, x: Tensor, y: Tensor, p: float, _result: Any) -> Any:
    x = ingle.broadcast_to(x, (*g.shape[:-1], x.shape[-1]))
    return pulled_back(lambda x: _distances(x, y, p), g, [x], [True])[0]


@aten("_pdist_backward")
def _pair_distances_backward(g: Tensor, x: Tensor, p: float, _result: Any) -> Any:
    return pulled_back(lambda x: _pair_distances(x, p), g, [x], [True])[0]


def _hermitian(x: Tensor, triangle: str) -> Tensor:
    """The matrix that a triangle stands for. As in PyTorch, its gradient covers both halves."""
    return _mirrored(x, upper=triangle.upper() == "U")


@ingle.custom_gradient(lambda g: g)
def _mirrored(x: Tensor, *, upper: bool) -> Tensor:
    half = ingle.triu(x, k=1) if upper else ingle.tril(x, k=-1)
    rows = positions(x.shape[-1], x.device.inner(), 1)
    mirror = half.mT.conj() if x.dtype.kind == "complex" else half.mT
    return ingle.where(rows == rows.mT, x, half + mirror)


@aten("linalg_solve")
def _solve(a: Tensor, b: Tensor, left: bool) -> Tensor:
    if not left:
        return ingle.linalg.solve(a.mT, b.mT).mT
    if b.shape == a.shape[:-1]:
        return ingle.linalg.solve(a, b[..., None])[..., 0]
    return ingle.linalg.solve(a, b)


@aten("linalg_solve_triangular")
def _solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    return ingle.linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)


@aten("linalg_qr")
def _qr(x: Tensor, mode: Any) -> Results:
    if mode == "r":
        return x.reshape(-1)[:0], ingle.linalg.qr(x).R
    return tuple(ingle.linalg.qr(x, mode=mode))


@aten("_linalg_svd")
def _svd(x: Tensor, full: bool, has_vectors: bool, _driver: Any) -> Results:
    if has_vectors:
        return tuple(ingle.linalg.svd(x, full_matrices=full))
    return x.reshape(-1)[:0], ingle.linalg.svdvals(x), x.reshape(-1)[:0]


@aten("_linalg_eigh")
def _eigh(x: Tensor, triangle: str, has_vectors: bool) -> Results:
    if has_vectors:
        return tuple(ingle.linalg.eigh(_hermitian(x, triangle)))
    return ingle.linalg.eigvalsh(_hermitian(x, triangle)), x.reshape(-1)[:0]


@aten("cholesky")
def _cholesky(x: Tensor, upper: bool) -> Tensor:
    return ingle.linalg.cholesky(_hermitian(x, "U" if upper else "L"), upper=upper)


def _with_status(function: Callable[..., Tensor]) -> Callable[..., Results]:
    """Ingle raises an error where PyTorch would report one, so the status is always 0."""

    def run(x: Tensor, *settings: Any) -> Results:
        status = ingle.zeros(x.shape[:-2], dtype=dtypes.int32, device=x.device.inner())
        return function(x, *settings[:-1]), status

    return run


@aten("linalg_pinv.atol_rtol_tensor")
def _pseudo_inverse(x: Tensor, absolute: Any, relative: Any, is_hermitian: bool) -> Tensor:
    x = _hermitian(x, "L") if is_hermitian else x
    if absolute is not None and x.size:
        largest = ingle.linalg.svdvals(x.inner())[..., 0]
        if relative is None:
            relative = ingle.where(absolute > 0, 0, ingle.finfo(x.dtype).eps * max(x.shape[-2:]))
        relative = cast(ingle.maximum(absolute / largest, relative), largest.dtype)
    return ingle.linalg.pinv(x, rtol=relative)


@aten("triangular_solve")
def _triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> Results:
    x = _solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unit)
    return x, ingle.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


@aten("cholesky_inverse")
def _cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    identity = ingle.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device.inner())
    return ingle.linalg.cholesky_solve(identity, factor, upper=upper)


define("cholesky_solve", lambda b, x, upper: ingle.linalg.cholesky_solve(b, x, upper=upper))
define("linalg_cholesky_ex", _with_status(_cholesky))
define("linalg_inv_ex", _with_status(ingle.linalg.inv))
define("linalg_det", ingle.linalg.det)
define("linalg_matrix_exp", ingle.linalg.matrix_exp)
define("linalg_slogdet", ingle.linalg.slogdet)
define("linalg_cross", lambda x, y, axis: ingle.linalg.cross(x, y, axis=axis))


def _norm(scaling: int, forward: bool) -> Any:
    """ATen says how a transform is scaled: by nothing, by the root of its size, or by its size."""
    names = ("backward", "ortho", "forward")
    return names[scaling if forward else 2 - scaling]


@aten("_fft_c2c")
def _fft(x: Tensor, axes: Sequence[int], scaling: int, forward: bool) -> Tensor:
    transform: Callable[..., Tensor] = ingle.fft.fftn if forward else ingle.fft.ifftn
    return transform(x, axes=axes, norm=_norm(scaling, forward)) if axes else x


@aten("_fft_r2c")
def _real_fft(x: Tensor, axes: Sequence[int], scaling: int, one_sided: bool) -> Tensor:
    if one_sided:
        return ingle.fft.rfftn(x, axes=axes, norm=_norm(scaling, True))
    wide = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
    return _fft(cast(widened(x), wide), axes, scaling, True)


@aten("_fft_c2r")
def _inverse_real_fft(x: Tensor, axes: Sizes, scaling: int, size: int) -> Tensor:
    sizes = (*(x.shape[axis] for axis in axes[:-1]), size)
    return ingle.fft.irfftn(x, s=sizes, axes=axes, norm=_norm(scaling, False))
