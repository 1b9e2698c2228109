"""Opens `cuda` devices, whose factorizations and Fourier transforms run on the GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ingle.backends.cube.backend import CubeBackend
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.host_ops import LinAlgError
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
_MOST_ROUTINES = 256


@private
@composite()
def _vendor_program(*operands: Tensor, program: Callable[..., Any], options: Any) -> Any:
    return program(*operands, **dict(options))


def _suits_cusolver(call: Call) -> bool:
    """Each matrix costs several launches, so many small ones are better left to the host."""
    shape = call.inputs[0].shape
    is_worth_it = math.prod(shape[:-2]) <= _FEW_MATRICES or max(shape[-2:]) >= _LARGE_SIDE
    return is_worth_it and all(spec.size for spec in call.inputs)


def _vendor_kernel(backend: Backend, call: Call) -> Kernel | None:
    if call.op in _TRANSFORMS and call.inputs[0].size:
        program, failure = _TRANSFORMS[call.op], None
    elif call.op in _FACTORIZATIONS and _suits_cusolver(call):
        program, failure = _FACTORIZATIONS[call.op]
    else:
        return None
    whole = _vendor_program.call(*call.inputs, program=program, options=call.attr_items)
    kernel = backend.kernel_for(whole)

    def checked(*handles: Handle) -> Handle:
        *results, failed = kernel(*handles)
        if backend.download(failed, whole.outputs[-1]):
            raise LinAlgError(f"{call.op} of shape {call.inputs[0].shape}: {failure}")
        return results if len(results) > 1 else results[0]

    return checked if failure else kernel


class NvidiaBackend(CubeBackend):
    """Cube, with the library ops on the device."""

    def routine(self, call: Call) -> Routine | None:
        return self._vendor_routine(call) if call.op is vendor_call else super().routine(call)

    def prepare(self, call: Call) -> Kernel | None:
        return _vendor_kernel(self, call) or super().prepare(call)

    @functools.cached_property
    def _vendor_routine(self) -> Callable[[Call], Routine]:
        """Plans are costly to make, and hold memory."""
        return functools.lru_cache(_MOST_ROUTINES)(functools.partial(Deferred, self.runtime))


def open_device(selector: Selector) -> NvidiaBackend:
    return NvidiaBackend(selector, CudaRuntime(CudaDriver(selector.ordinal)))


def enumerate_devices(name: str) -> list[Selector]:
    return [Selector(name, ordinal) for ordinal in filter(is_recent, range(device_count()))]
