"""Matrix products by cuBLASLt."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nvmath.bindings import cublasLt as lt  # noqa: N813

from ingle.compiler.layout import Layout, view_of
from ingle.core import dtypes
from ingle.core.cache import Cache, cached
from ingle.core.dtypes import DType
from ingle.core.errors import DeviceError
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Held, Launch, Routine, Runtime
from ingle.functions.linalg.products import _linear, suits_blas, wide_matmul
from ingle.ir import ops
from ingle.ir.op import Call, Spec
from ingle.runtimes.matrices import (
    MatrixForm,
    StridedBatchMatmul,
    allocate_workspace,
    batch_stride,
    matrix_form,
)

_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_WORKSPACE_BYTES = 32 << 20
_ALIGNMENT = 16
_FACTORS: dict[DType, Any] = {
    dtypes.float32: (ctypes.c_float * 2)(1, 0),
    dtypes.float64: (ctypes.c_double * 2)(1, 0),
}
_FEWEST_PRODUCTS_TO_CHOOSE = 1 << 35
"""Choosing an algorithm, and loading its kernel, takes about a millisecond."""
_FEW_ROWS = 8
"""Up to this many rows, a generated kernel may be faster, and can fuse with its neighbours."""


def _set(setter: Callable[..., Any], target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


@functools.cache
def _session(runtime: Runtime) -> tuple[int, int]:
    """A handle on the device, and the address of its workspace."""
    return lt.create(), allocate_workspace(runtime, "cuBLAS", _WORKSPACE_BYTES)


@cached
def _operation(runtime: Runtime, *attributes: Any) -> Held:
    compute, wide, is_a_transposed, is_b_transposed, has_bias = attributes
    held = runtime.hold(lt.matmul_desc_create(compute, _DATA_TYPES[wide]), lt.matmul_desc_destroy)
    configure, names = lt.matmul_desc_set_attribute, lt.MatmulDescAttribute
    _set(configure, held.resource, names.TRANSA, ctypes.c_int32(is_a_transposed))
    _set(configure, held.resource, names.TRANSB, ctypes.c_int32(is_b_transposed))
    if has_bias:
        _set(configure, held.resource, names.EPILOGUE, ctypes.c_uint32(lt.Epilogue.BIAS))
    return held


class _Matrices(NamedTuple):
    """One operand, as cuBLAS sees it."""

    dtype: DType
    length: int
    lines: int
    leading: int
    batch: int
    step: int
    """From one matrix of the batch to the next."""
    aligned: bool

    @classmethod
    def of(cls, layout: Layout, form: MatrixForm) -> _Matrices:
        lines, length = layout.shape[-2:][:: -1 if form.is_transposed else 1]
        count = math.prod(layout.shape[:-2])
        step = batch_stride(layout) if count > 1 else 0
        return cls(layout.dtype, length, lines, form.leading, count, step, layout.aligned)

    @property
    def alignment(self) -> int:
        itemsize = self.dtype.itemsize
        return math.gcd(_ALIGNMENT, self.step * itemsize) if self.aligned else itemsize

    @property
    def kind(self) -> tuple[int, ...]:
        """One algorithm suits all operands of a kind: it has their magnitude and alignment."""
        divisor = math.gcd(_ALIGNMENT, self.length, self.leading, self.step)
        magnitudes = self.length.bit_length(), self.lines.bit_length(), self.batch.bit_length()
        return *magnitudes, divisor, self.aligned


class CublasMatmul(StridedBatchMatmul):
    def __init__(self, runtime: Runtime, call: Call, allow_tf32: bool) -> None:
        super().__init__(runtime)
        self._dtype, dtype = call.output.dtype, call.inputs[0].dtype
        self._compute = _COMPUTE_64F if dtype is dtypes.float64 else _COMPUTE_32F
        if allow_tf32 and dtype is dtypes.float32:
            self._compute = _COMPUTE_TF32
        self._choices: Cache[Any, Any] = Cache("cuBLAS algorithms")
        """In a generic plan, products of like sizes share one, unless they are that large."""

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (handle, workspace), (x, y, *bias) = _session(self.runtime), layouts
        wide, x_form, y_form = dtypes.accumulator(x.dtype), matrix_form(x), matrix_form(y)
        first, second = _Matrices.of(y, y_form), _Matrices.of(x, x_form)
        rows, columns, count = x.shape[-2], y.shape[-1], first.batch
        step = rows * columns if count > 1 else 0
        result = _Matrices(self._dtype, columns, rows, columns, count, step, True)
        flags = y_form.is_transposed, x_form.is_transposed, bool(bias)
        held = [_operation(self.runtime, self._compute, wide, *flags)]
        held += (_describe(self.runtime, each) for each in (first, second, result))
        operation, a, b, c = [each.resource for each in held]
        descriptors, kind = (operation, a, b, c, c), (flags, first.kind, second.kind, result.kind)
        is_small = count * rows * columns * x.shape[-1] < _FEWEST_PRODUCTS_TO_CHOOSE
        choose = functools.partial(_choose, handle, descriptors, first, second, bool(bias))
        borrowed = self._choices.get(kind) if is_small else None
        choice = choose() if borrowed is None else borrowed
        if borrowed is None:
            self._choices.put(kind, choice)
        configure, names = lt.matmul_desc_set_attribute, lt.MatmulDescAttribute
        one = ctypes.addressof(_FACTORS[wide])
        head, zero = (handle, operation, one), one + wide.itemsize
        algorithm, tail = choice.ptr, (workspace, _WORKSPACE_BYTES, self.runtime.stream_number())

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = held) -> None:
            nonlocal algorithm, borrowed, choice
            left, right, out = buffers[0].address, buffers[1].address, buffers[-1].address
            if bias:
                _set(configure, operation, names.BIAS_POINTER, ctypes.c_void_p(buffers[2].address))
            try:
                lt.matmul(*head, right, a, left, b, zero, out, c, out, c, algorithm, *tail)
            except lt.cuBLASLtError:  # It checks the algorithm before it launches anything.
                if borrowed is None:
                    raise
                borrowed, choice = None, choose()
                algorithm = choice.ptr
                lt.matmul(*head, right, a, left, b, zero, out, c, out, c, algorithm, *tail)

        return launch


class CublasLinear(CublasMatmul):
    """`x @ weight.mT + bias` in a half type, with the bias added before the one rounding."""

    def __init__(self, runtime: Runtime, call: Call) -> None:
        super().__init__(runtime, call, allow_tf32=False)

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


@functools.partial(cached, capacity=256)
def _describe(runtime: Runtime, matrices: _Matrices) -> Held:
    dtype, length, lines, leading, count, step, _ = matrices
    described = lt.matrix_layout_create(_DATA_TYPES[dtype], length, lines, leading)
    if count > 1:
        setter, names = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
        _set(setter, described, names.BATCH_COUNT, ctypes.c_int32(count))
        _set(setter, described, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(step))
    return Held(described, functools.partial(lt.matrix_layout_destroy, described))


def _choose(
    handle: int, descriptors: Sequence[int], a: _Matrices, b: _Matrices, has_bias: bool
) -> Any:
    """The algorithm that cuBLAS expects to be fastest. It is the first field of the result."""
    preference, names = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
    wishes: dict[int, Any] = {
        names.MAX_WORKSPACE_BYTES: ctypes.c_uint64(_WORKSPACE_BYTES),
        # Partial sums of half types must stay in float32.
        names.REDUCTION_SCHEME_MASK: ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE),
        names.MIN_ALIGNMENT_A_BYTES: ctypes.c_uint32(a.alignment),
        names.MIN_ALIGNMENT_B_BYTES: ctypes.c_uint32(b.alignment),
    }
    if has_bias:  # cuBLASLt applies the alignment of the result, D, to the bias too.
        wishes[names.MIN_ALIGNMENT_D_BYTES] = ctypes.c_uint32(_ALIGNMENT)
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
        raise DeviceError(f"cuBLASLt has no matmul for {b} and {a}")
    return choice
