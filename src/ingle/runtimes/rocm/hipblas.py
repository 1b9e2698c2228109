"""Matrix products by hipBLAS.

It is column-major, so a row-major `x @ y` is asked for as `y.mT @ x.mT`, on the same memory.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

from hip import hip, hipblas

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.core.errors import OutOfMemoryError
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.runtimes.matrices import batch_stride, is_strided_batch, matrix_form
from ingle.runtimes.rocm.driver import checked
from ingle.runtimes.streamed import StreamedRuntime

_DATA_TYPES = {
    dtypes.float16: hip.hipDataType.HIP_R_16F,
    dtypes.bfloat16: hip.hipDataType.HIP_R_16BF,
    dtypes.float32: hip.hipDataType.HIP_R_32F,
    dtypes.float64: hip.hipDataType.HIP_R_64F,
}
_COMPUTE = {
    dtypes.float32: (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32F, ctypes.c_float),
    dtypes.float64: (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_64F, ctypes.c_double),
}
_OPERATIONS = (hipblas.hipblasOperation_t.HIPBLAS_OP_N, hipblas.hipblasOperation_t.HIPBLAS_OP_T)
_WORKSPACE_BYTES = 128 << 20


def open_handle(runtime: StreamedRuntime) -> Any:
    """With a workspace of ours, hipBLAS allocates nothing while a graph is being captured."""
    workspace = runtime.allocate(_WORKSPACE_BYTES)
    if workspace is None:
        raise OutOfMemoryError(f"rocm has no room for hipBLAS's {_WORKSPACE_BYTES:,} bytes")
    handle = checked(hipblas.hipblasCreate())
    checked(hipblas.hipblasSetStream(handle, runtime.stream))
    checked(hipblas.hipblasSetWorkspace(handle, workspace.address, _WORKSPACE_BYTES))
    return handle


def _describe(layout: Layout) -> tuple[Any, tuple[Any, int, int | None]]:
    """An operand's operation, and the arguments that follow its address."""
    form = matrix_form(layout)
    storage = _DATA_TYPES[layout.dtype], form.leading, batch_stride(layout)
    return _OPERATIONS[form.is_transposed], storage


class HipblasMatmul(Routine):
    name = "matmul"

    def __init__(self, handle: Callable[[], Any]) -> None:
        self._handle = handle

    def accepts(self, position: int, layout: Layout) -> bool:
        return is_strided_batch(layout)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        x, y = layouts
        (*batch, rows, inner), columns = x.shape, y.shape[-1]
        (a_operation, a), (b_operation, b) = _describe(y), _describe(x)
        compute, number = _COMPUTE[dtypes.accumulator(x.dtype)]
        factors = number(1), number(0)
        one, zero = map(ctypes.addressof, factors)
        first = self._handle(), a_operation, b_operation, columns, rows, inner, one
        c = _DATA_TYPES[x.dtype], columns, rows * columns
        last = math.prod(batch), compute, hipblas.hipblasGemmAlgo_t.HIPBLAS_GEMM_DEFAULT

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = factors) -> None:
            left, right, result = (buffer.address for buffer in buffers)
            matrices = right, *a, left, *b, zero, result, *c
            checked(hipblas.hipblasGemmStridedBatchedEx(*first, *matrices, *last))

        return launch
