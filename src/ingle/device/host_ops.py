"""The factorizations and Fourier transforms, by NumPy, for any backend that has none of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import IngleError, OutOfMemoryError
from ingle.core.public import public
from ingle.device.host_lu import lu
from ingle.device.implementations import implements
from ingle.ir import library_ops as library
from ingle.ir.op import Call, Op


@public("ingle.linalg")
class LinAlgError(IngleError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or its factorization doesn't converge."""


def _finite(x: Array) -> Array:
    if not np.isfinite(x).all():  # LAPACK may never return.
        raise np.linalg.LinAlgError("the matrix holds NaN or an infinity")
    return x


def _fft(x: Array, axes: tuple[int, ...], inverse: bool) -> Array:
    return np.fft.ifftn(x, axes=axes, norm="forward") if inverse else np.fft.fftn(x, axes=axes)


def _irfft(x: Array, axes: tuple[int, ...], size: int) -> Array:
    return np.fft.irfftn(x, [*(x.shape[axis] for axis in axes[:-1]), size], axes, norm="forward")


HOST_OPS: dict[Op, Callable[..., Any]] = {
    library.cholesky: np.linalg.cholesky,
    library.solve: np.linalg.solve,
    library.lu: lu,
    library.det: np.linalg.det,
    library.slogdet: np.linalg.slogdet,
    library.qr: lambda x, complete: np.linalg.qr(x, "complete" if complete else "reduced"),
    library.svd: lambda x, complete: np.linalg.svd(_finite(x), complete),
    library.svdvals: lambda x: np.linalg.svdvals(_finite(x)),
    library.eigh: np.linalg.eigh,
    library.eigvalsh: np.linalg.eigvalsh,
    library.eig: np.linalg.eig,
    library.eigvals: np.linalg.eigvals,
    library.fft: _fft,
    library.rfft: lambda x, axes: np.fft.rfftn(x, axes=axes),
    library.irfft: _irfft,
}


def _compute(call: Call, arrays: list[Array]) -> list[Array]:
    subject = f"{call.op} of shape {call.inputs[0].shape}"
    try:
        with np.errstate(all="ignore"):
            found = HOST_OPS[call.op](*arrays, **call.attrs)
            pairs = zip(found if len(call.outputs) > 1 else [found], call.outputs, strict=True)
            return [np.asarray(array, spec.dtype.numpy, order="C") for array, spec in pairs]
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{subject}: {error}") from None
    except MemoryError as error:
        raise OutOfMemoryError(f"{subject}: the host has no room to compute it") from error


@implements("fallback", "any", *HOST_OPS)
def _on_the_host(backend: Any, call: Call) -> Callable[..., Any]:
    """A kernel that downloads, computes and uploads."""
    is_fallback = backend.hardware().kind != "cpu"

    def run(*handles: Any) -> Any:
        arrays = backend.download_all(list(zip(handles, call.inputs, strict=True)))
        backend.stats.host_fallbacks += is_fallback
        backend.stats.kernels_launched += not is_fallback
        results = [backend.upload(array) for array in _compute(call, arrays)]
        return results if len(results) > 1 else results[0]

    return run
