"""Opens `cuda` devices, whose factorizations and Fourier transforms run on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ingle.backends.cube.backend import CubeBackend
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.host_ops import LinAlgError
from ingle.device.implementations import implements
from ingle.device.selector import Selector
from ingle.engine.runtime import Routine
from ingle.ir import library_ops as library
from ingle.ir.op import Call, Op
from ingle.runtimes.cuda.driver import CudaDriver, device_count, is_recent
from ingle.runtimes.cuda.math import cufft, factorizations
from ingle.runtimes.cuda.math.jobs import Deferred, private, vendor_call
from ingle.runtimes.cuda.runtime import CudaRuntime
from ingle.tensor.composite import composite
from ingle.tensor.tensor import Tensor

_TRANSFORMS: dict[Op, Callable[..., Any]] = {
    library.fft: cufft.fft,
    library.rfft: cufft.rfft,
    library.irfft: cufft.irfft,
}
_NOT_CONVERGED = "it doesn't converge, or the matrix holds NaN or an infinity"
_FACTORIZATIONS: dict[Op, tuple[Callable[..., Any], str | None]] = {
    library.cholesky: (factorizations.cholesky, "Matrix is not positive definite"),
    library.solve: (factorizations.solve, "Singular matrix"),
    library.det: (factorizations.det, None),
    library.slogdet: (factorizations.slogdet, None),
    library.qr: (factorizations.qr, None),
    library.eigh: (factorizations.eigh, _NOT_CONVERGED),
    library.eigvalsh: (factorizations.eigvalsh, _NOT_CONVERGED),
    library.svd: (factorizations.svd, _NOT_CONVERGED),
    library.svdvals: (factorizations.svdvals, _NOT_CONVERGED),
}
"""Each with what its failure means, if it can fail."""

_FEW_MATRICES = 16
_LARGE_SIDE = 128


@private
@composite()
def _vendor_program(*operands: Tensor, program: Callable[..., Any], options: Any) -> Any:
    return program(*operands, **dict(options))


def _suits_cusolver(call: Call) -> bool:
    """Each matrix costs several launches, so many small ones are better left to the host."""
    shape = call.inputs[0].shape
    is_worth_it = math.prod(shape[:-2]) <= _FEW_MATRICES or max(shape[-2:]) >= _LARGE_SIDE
    return is_worth_it and all(spec.size for spec in call.inputs)


@implements("dispatch", "cuda", *_TRANSFORMS, when=lambda call: call.inputs[0].size > 0)
@implements("dispatch", "cuda", *_FACTORIZATIONS, when=_suits_cusolver)
def _vendor_kernel(backend: Backend, call: Call) -> Kernel:
    program, failure = _FACTORIZATIONS.get(call.op) or (_TRANSFORMS[call.op], None)
    whole = _vendor_program.call(*call.inputs, program=program, options=call.attr_items)
    kernel = backend.kernel_for(whole)

    def checked(*handles: Handle) -> Handle:
        *results, failed = kernel(*handles)
        if backend.download(failed, whole.outputs[-1]):
            raise LinAlgError(f"{call.op} of shape {call.inputs[0].shape}: {failure}")
        return results if len(results) > 1 else results[0]

    return checked if failure else kernel


@implements("plan", "cuda", vendor_call)
def _vendor_routine(backend: CubeBackend, call: Call) -> Routine:
    return Deferred(backend.runtime, call)


def open_device(selector: Selector) -> CubeBackend:
    return CubeBackend(selector, CudaRuntime(CudaDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in filter(is_recent, range(device_count()))]
