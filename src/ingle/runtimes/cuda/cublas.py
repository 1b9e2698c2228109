"""Matrix products by cuBLASLt."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from nvmath.bindings import cublasLt as lt  # noqa: N813

from ingle.compiler.layout import Layout, dense, view_of
from ingle.core import dtypes
from ingle.core.errors import DeviceError
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine, Runtime
from ingle.functions.linalg.products import _linear, suits_blas, wide_matmul
from ingle.ir import ops
from ingle.ir.op import Call, Spec
from ingle.runtimes.matrices import (
    StridedBatchMatmul,
    allocate_workspace,
    batch_stride,
    matrix_form,
)

_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_WORKSPACE_BYTES = 32 << 20
_ALIGNMENT = 16
_FEW_ROWS = 8
"""Up to this many rows, a generated kernel may be faster, and can fuse with its neighbours."""


def _set(setter: Callable[..., Any], target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


@functools.cache
def _session(runtime: Runtime) -> tuple[int, int]:
    """A handle on the device, and the address of its workspace."""
    return lt.create(), allocate_workspace(runtime, "cuBLAS", _WORKSPACE_BYTES)


class CublasMatmul(StridedBatchMatmul):
    def __init__(self, runtime: Runtime, call: Call, allow_tf32: bool) -> None:
        super().__init__(runtime)
        self._result = dense(call.output.shape, call.output.dtype)
        dtype = call.inputs[0].dtype
        self._compute = _COMPUTE_64F if dtype is dtypes.float64 else _COMPUTE_32F
        if allow_tf32 and dtype is dtypes.float32:
            self._compute = _COMPUTE_TF32

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (handle, workspace), (x, y, *bias) = _session(self.runtime), layouts
        hold, wide = self.runtime.hold, dtypes.accumulator(x.dtype)
        held = [
            hold(lt.matmul_desc_create(self._compute, _DATA_TYPES[wide]), lt.matmul_desc_destroy),
            *(hold(_describe(each), lt.matrix_layout_destroy) for each in (y, x, self._result)),
        ]
        operation, a, b, c = (each.resource for each in held)
        configure, names = lt.matmul_desc_set_attribute, lt.MatmulDescAttribute
        for name, layout in ((names.TRANSA, y), (names.TRANSB, x)):
            is_transposed = ctypes.c_int32(matrix_form(layout).is_transposed)
            _set(configure, operation, name, is_transposed)
        if bias:
            _set(configure, operation, names.EPILOGUE, ctypes.c_uint32(lt.Epilogue.BIAS))
        choice = _choose(handle, (operation, a, b, c, c), (y, x, *bias))
        factors = ((ctypes.c_double if wide is dtypes.float64 else ctypes.c_float) * 2)(1, 0)
        one, zero = ctypes.addressof(factors), ctypes.addressof(factors) + wide.itemsize
        first = handle, operation, one
        last = choice.ptr, workspace, _WORKSPACE_BYTES, self.runtime.stream_number()

        def launch(
            buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = (held, choice, factors)
        ) -> None:
            left, right, *addend, out = [buffer.address for buffer in buffers]
            if addend:
                _set(configure, operation, names.BIAS_POINTER, ctypes.c_void_p(*addend))
            lt.matmul(*first, right, a, left, b, zero, out, c, out, c, *last)

        return launch


class CublasLinear(CublasMatmul):
    """`x @ weight.mT + bias` in a half type, with the bias added before the one rounding."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        super().__init__(runtime, call, allow_tf32=False)
        self._result = dense(_as_rows(call.output), call.output.dtype)

    def accepts(self, position: int, layout: Layout) -> bool:
        if position == 2:
            return layout.is_contiguous and layout.aligned
        rows = _rows_of(layout)
        return rows is not None and layout.aligned and super().accepts(position, rows)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        x, weight, bias = layouts
        rows = _rows_of(x)
        columns = view_of(weight, "permute", {"axes": (1, 0)}, weight.shape[::-1])
        assert rows and columns
        return super().bind([rows, columns[0], bias])


@implements("plan", "cuda", ops.matmul)
@implements("plan", "cuda", wide_matmul, when=suits_blas)
def _matmul(engine: Engine, call: Call) -> Routine | None:
    if call.op is wide_matmul and call.inputs[0].dtype not in engine.runtime.accelerated:
        return None
    return CublasMatmul(engine.runtime, call, engine.settings.matmul_precision == "tf32")


@implements("plan", "cuda", _linear, when=lambda call: len(call.inputs) == 3)
def _linear_with_bias(engine: Engine, call: Call) -> Routine | None:
    x, weight, _ = call.inputs
    is_aligned = all(size * x.dtype.itemsize % _ALIGNMENT == 0 for size in weight.shape)
    suits = x.dtype in engine.runtime.accelerated and is_aligned and _as_rows(x)[0] > _FEW_ROWS
    return CublasLinear(engine.runtime, call) if suits else None


def _as_rows(x: Spec | Layout) -> tuple[int, int]:
    return math.prod(x.shape[:-1]), x.shape[-1]


def _rows_of(layout: Layout) -> Layout | None:
    moved = view_of(layout, "reshape", {"shape": _as_rows(layout)}, _as_rows(layout))
    return moved[0] if moved else None


def _describe(layout: Layout) -> int:
    form = matrix_form(layout)
    lines, length = layout.shape[-2:][:: -1 if form.is_transposed else 1]
    described: int = lt.matrix_layout_create(_DATA_TYPES[layout.dtype], length, lines, form.leading)
    if (count := math.prod(layout.shape[:-2])) > 1:
        setter, names = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
        _set(setter, described, names.BATCH_COUNT, ctypes.c_int32(count))
        _set(setter, described, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(batch_stride(layout)))
    return described


def _choose(handle: int, descriptors: Sequence[int], operands: Sequence[Layout]) -> Any:
    """The algorithm that cuBLAS expects to be fastest. It is the first field of the result."""
    preference, names = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
    wishes: dict[int, Any] = {
        names.MAX_WORKSPACE_BYTES: ctypes.c_uint64(_WORKSPACE_BYTES),
        # Partial sums of half types must stay in float32.
        names.REDUCTION_SCHEME_MASK: ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE),
    }
    # cuBLASLt applies the alignment of the result, D, to the bias too.
    alignments = (
        names.MIN_ALIGNMENT_A_BYTES,
        names.MIN_ALIGNMENT_B_BYTES,
        names.MIN_ALIGNMENT_D_BYTES,
    )
    for name, layout in zip(alignments, operands, strict=False):
        step = batch_stride(layout) * layout.dtype.itemsize
        alignment = math.gcd(_ALIGNMENT, step) if layout.aligned else layout.dtype.itemsize
        wishes[name] = ctypes.c_uint32(alignment)
    choice, found = lt.MatmulHeuristicResult(1), ctypes.c_int32()
    try:
        for name, value in wishes.items():
            _set(lt.matmul_preference_set_attribute, preference, name, value)
        lt.matmul_algo_get_heuristic(
            handle, *descriptors, preference, 1, choice.ptr, ctypes.addressof(found)
        )
    finally:
        lt.matmul_preference_destroy(preference)
    if not found.value:
        a, b = operands[:2]
        raise DeviceError(f"cuBLASLt has no matmul for {b.dtype} of shapes {b.shape} and {a.shape}")
    return choice
