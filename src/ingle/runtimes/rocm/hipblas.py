"""Matrix products by hipBLAS."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

from hip import hip, hipblas

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine, Runtime
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.runtimes.matrices import (
    StridedBatchMatmul,
    allocate_workspace,
    batch_stride,
    matrix_form,
)
from ingle.runtimes.rocm.driver import api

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


@functools.cache
def _handle(runtime: Runtime) -> Any:
    """With a workspace of ours, hipBLAS allocates nothing while a graph is being captured."""
    workspace = allocate_workspace(runtime, "hipBLAS", _WORKSPACE_BYTES)
    handle = api.checked(hipblas.hipblasCreate())
    api.checked(hipblas.hipblasSetStream(handle, runtime.stream_number()))
    api.checked(hipblas.hipblasSetWorkspace(handle, workspace, _WORKSPACE_BYTES))
    return handle


def _describe(layout: Layout) -> tuple[Any, tuple[Any, int, int | None]]:
    """An operand's operation, and the arguments that follow its address."""
    form = matrix_form(layout)
    storage = _DATA_TYPES[layout.dtype], form.leading, batch_stride(layout)
    return _OPERATIONS[form.is_transposed], storage


class HipblasMatmul(StridedBatchMatmul):
    def bind(self, layouts: Sequence[Layout]) -> Launch:
        x, y = layouts
        (*batch, rows, inner), columns = x.shape, y.shape[-1]
        (a_operation, a), (b_operation, b) = _describe(y), _describe(x)
        compute, number = _COMPUTE[dtypes.accumulator(x.dtype)]
        factors = number(1), number(0)
        one, zero = map(ctypes.addressof, factors)
        first = _handle(self.runtime), a_operation, b_operation, columns, rows, inner, one
        c = _DATA_TYPES[x.dtype], columns, rows * columns
        last = math.prod(batch), compute, hipblas.hipblasGemmAlgo_t.HIPBLAS_GEMM_DEFAULT

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = factors) -> None:
            left, right, result = (buffer.address for buffer in buffers)
            matrices = right, *a, left, *b, zero, result, *c
            api.checked(hipblas.hipblasGemmStridedBatchedEx(*first, *matrices, *last))

        return launch


@implements("plan", "rocm", ops.matmul)
def _matmul(engine: Engine, call: Call) -> Routine:
    return HipblasMatmul(engine.runtime)
