"""Runs a function of tensors in the place of an op that has no decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.host_ops import LinAlgError
from ingle.ir import library_ops
from ingle.ir.op import Call, private
from ingle.tensor.composite import composite
from ingle.tensor.tensor import Tensor

_NOT_CONVERGED = "it doesn't converge, or the matrix holds NaN or an infinity"
FAILURES = {
    library_ops.cholesky: "Matrix is not positive definite",
    library_ops.solve: "Singular matrix",
    library_ops.eigh: _NOT_CONVERGED,
    library_ops.eigvalsh: _NOT_CONVERGED,
    library_ops.svd: _NOT_CONVERGED,
    library_ops.svdvals: _NOT_CONVERGED,
}
"""The ops that can fail. The last result of their programs says whether any matrix did."""


@private
@composite()
def _program(*operands: Tensor, program: Callable[..., Any], options: Any) -> Any:
    return program(*operands, **dict(options))


def program_kernel(backend: Backend, call: Call, program: Callable[..., Any]) -> Kernel:
    """`program` takes `call`'s operands and attributes."""
    whole = _program.call(*call.inputs, program=program, options=call.attr_items)
    kernel = backend.kernel_for(whole)

    def checked(*handles: Handle) -> Handle:
        *results, failed = kernel(*handles)
        if backend.download(failed, whole.outputs[-1]):
            raise LinAlgError(f"{call.op} of shape {call.inputs[0].shape}: {FAILURES[call.op]}")
        return results if len(results) > 1 else results[0]

    return checked if call.op in FAILURES else kernel
