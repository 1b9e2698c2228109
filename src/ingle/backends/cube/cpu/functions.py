"""Ops as functions of NumPy arrays, with the same elementwise bits as in a fused kernel."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.ndarray.elementwise import BUILDERS
from ingle.compiler.kernel.program import Coefficients, Expression, LoopProgram, Store
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType
from ingle.core.shapes import Shape
from ingle.core.small_work import LONGEST_DOT, MOST_PRODUCTS, complex_product
from ingle.core.symbolic import symbols_in
from ingle.device.eager import Function
from ingle.engine.engine import Engine
from ingle.engine.launchers import KernelLauncher
from ingle.functions.linalg.products import _linear, reshaping_matmul
from ingle.functions.reduce.statistics import _mean
from ingle.functions.shape.manipulation import _concat
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op
from ingle.transforms.complex.lowering import can_lower, has_complex, lower

_ROUNDED_ONCE = frozenset(
    (
        *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.abs_, ops.sqrt),
        *(ops.floor, ops.ceil, ops.trunc, ops.round_, ops.where, ops.cast),
        *(ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal),
    )
)
"""IEEE 754 fixes their results, so NumPy's are the kernels'. So are all ops on integers."""

_REDUCERS: dict[Op, Any] = {
    ops.sum_: np.add,
    ops.prod: np.multiply,
    ops.max_: np.maximum,
    ops.min_: np.minimum,
}
_EXACT_ON_COMPLEX = (
    ops.add,
    ops.subtract,
    ops.negative,
    ops.cast,
    ops.where,
    ops.equal,
    ops.not_equal,
)
_MOST_INLINED, _MOST_LOWERED = 6, 48
_LONGEST_PLAIN_SUM = 256
_as_array = np.asarray
_add: Any = np.add.reduce


def elementwise(engine: Engine, call: Call) -> Function:
    """An elementwise primitive, for operands of any shape."""
    if call.op is ops.bitcast:
        return lambda x, dtype=call.output.dtype.numpy: x.copy().view(dtype)
    if call.op in _ROUNDED_ONCE or call.inputs[0].dtype.kind != "float":
        return BUILDERS[call.op.name](call)
    if call.op in (ops.maximum, ops.minimum) and not call.output.dtype.is_half:
        # NumPy's own may pick the other of two zeros.
        wins, number = (
            np.greater if call.op is ops.maximum else np.less,
            call.output.dtype.numpy.type,
        )
        return lambda x, y: _extreme(wins, number(x) if type(x) is float else x, y)
    return _compiled(engine, call.op, call.output.dtype, len(call.inputs))


def _extreme(wins: Function, x: Any, y: Any) -> Any:
    return np.where(wins(x, y) | (x != x), x, y)


class _Memory:
    __slots__ = ("address",)

    def __init__(self, array: Array) -> None:
        try:  # This is several times quicker than `array.ctypes.data`.
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
        except (TypeError, ValueError):  # It is read-only, or of a dtype that has no buffer format.
            self.address = array.ctypes.data


@cached
def _compiled(engine: Engine, op: Op, dtype: DType, arity: int) -> Function:
    """A kernel for one op such as `exp`, where NumPy's last bit may differ."""
    launcher = KernelLauncher(engine.kernels, _program(op, dtype, arity, engine.runtime.target))
    launch_for = functools.lru_cache(16)(lambda size: launcher.bind((size,), ()))
    number = dtype.numpy

    def run(*operands: Any) -> Array:
        if arity == 1:
            arrays = [np.asarray(operands[0], number, "C")]
        else:
            shape = np.broadcast(*operands).shape
            arrays = [_dense(each, shape, number) for each in operands]
        arrays.append(result := np.empty(arrays[0].shape, number))
        if result.size:
            with engine.queue.lock:
                launch_for(result.size)([*map(_Memory, arrays)], ())  # type: ignore[list-item]
        return result

    return run


def _dense(x: Any, shape: Shape, dtype: Any) -> Array:
    if type(x) is np.ndarray and x.shape == shape:
        return np.asarray(x, dtype, "C")
    filled = np.empty(shape, dtype)
    filled[...] = x
    return filled


def _program(op: Op, dtype: DType, arity: int, target: Any) -> LoopProgram:
    position = Expression("affine", dtypes.int32, (0,), Coefficients((None,), None))
    expressions = (
        Expression("axis", dtypes.int32, (), 0),
        position,
        *(Expression("load", dtype, (1,), buffer) for buffer in range(arity)),
        Expression(op.name, dtype, tuple(range(2, 2 + arity))),
    )
    return LoopProgram(
        expressions,
        (Store(arity, 1, 2 + arity),),
        buffers=(dtype,) * (arity + 1),
        scalars=(),
        numbers=1,
        index_dtype=dtypes.int32,
        kept=1,
        reduced=0,
        along_reduced=False,
        lanes=target.vector_bytes // max(dtype.itemsize, 4),
        aligned=False,
    )


def for_any_size(engine: Engine, call: Call) -> Function | None:
    """A function for a small call whose sizes may be symbolic. Its result has its own memory."""
    op, attrs = call.op, call.attrs
    if len(call.outputs) > 1 or op.replaces:
        return None
    is_complex = has_complex((*call.inputs, call.output))
    if op.elementwise and is_complex:
        return _on_complex(engine, call)
    if op.elementwise and op in ops.PRIMITIVES:
        return elementwise(engine, call)
    if op is _concat:
        return lambda *parts: np.concatenate(parts, attrs["axis"])
    if any(spec.dtype.is_half for spec in call.inputs):
        return None
    if op in _REDUCERS or op is _mean:
        reduce, dtype = _REDUCERS.get(op, np.add).reduce, call.output.dtype.numpy
        axes, keepdims = attrs["axes"], attrs["keepdims"]
        if op in (ops.sum_, _mean) and call.output.dtype in (dtypes.float32, dtypes.complex64):
            add = functools.partial(_sum_of_singles, axes, keepdims)
            return add if op is ops.sum_ else lambda x: add(x) / _count(x.shape, axes)
        if op is _mean:
            return lambda x: reduce(x, axes, None, None, keepdims) / _count(x.shape, axes)
        return lambda x: reduce(x, axes, dtype, None, keepdims)
    if op in (ops.matmul, reshaping_matmul, _linear):
        return _affine if op is _linear else np.matmul
    if op.expand is None or op.layout or is_complex:
        return None
    return _inlined(engine, op.expand(call), _MOST_INLINED)


def wakes_threads(call: Call) -> bool:
    """NumPy's BLAS has threads of its own, which would then spin on our workers' cores."""
    if call.op not in (ops.matmul, reshaping_matmul, _linear):
        return False
    x, y = call.inputs[:2]
    if x.ndim == y.ndim == 1:
        return x.size > LONGEST_DOT
    products = call.output.size * x.shape[-1]
    return products > MOST_PRODUCTS


def _affine(x: Array, weight: Array, *bias: Array) -> Any:
    return x @ weight.T + bias[0] if bias else x @ weight.T


def _count(shape: Sequence[int], axes: Sequence[int]) -> int:
    return math.prod([shape[axis] for axis in axes])


def _sum_of_singles(axes: tuple[int, ...], keepdims: bool, x: Array) -> Any:
    """NumPy adds in pairs only along memory. Across it, a long sum needs more bits."""
    if x.size <= _LONGEST_PLAIN_SUM or _count(x.shape, axes) <= _LONGEST_PLAIN_SUM:
        return _add(x, axes, None, None, keepdims)
    if axes[0] == x.ndim - len(axes) and x.flags.c_contiguous:
        return _add(x, axes, None, None, keepdims)
    return _add(x, axes, np.result_type(x, np.float64), None, keepdims).astype(x.dtype)


def _on_complex(engine: Engine, call: Call) -> Function | None:
    """An elementwise op, by the same real ops as in a kernel. NumPy's products may round once."""
    if call.op in _EXACT_ON_COMPLEX:
        return BUILDERS[call.op.name](call)
    if call.op is ops.multiply:
        return complex_product
    if call.op in (ops.real, ops.imag):
        return lambda z, part=operator.attrgetter(call.op.name): part(z).copy()
    inputs = [spec if spec.scalar else spec._replace(shape=(2,)) for spec in call.inputs]
    graph = Graph.of_call(call.op.call(*inputs, **call.attrs))
    if not can_lower(graph) or not (run := _inlined(engine, lower(graph), _MOST_LOWERED)):
        return None
    are_complex, dtype = [spec.dtype.kind == "complex" for spec in inputs], call.output.dtype

    def on_parts(*operands: Any) -> Any:
        parts: list[Any] = []
        for operand, is_complex in zip(operands, are_complex):  # noqa: B905
            parts += (operand.real, operand.imag) if is_complex else (operand,)
        if dtype.kind != "complex":
            return run(*parts)
        real, imag = run(*parts)
        shape = real.shape if real.shape == imag.shape else np.broadcast(real, imag).shape
        result = np.empty(shape, dtype.numpy)
        result.real, result.imag = real, imag
        return result

    return on_parts


def _inlined(engine: Engine, graph: Graph, most: int) -> Function | None:
    """A graph of a few elementwise ops, such as `relu`."""
    constants = [each.value for each in graph.constants if each.spec.scalar]
    is_fixed = len(constants) == len(graph.constants) and next(symbols_in(constants), None) is None
    if not is_fixed or not 0 < len(graph.nodes) <= most:
        return None
    if min(graph.outputs) < len(graph.inputs) + len(constants):
        return None
    steps: list[tuple[Any, Sequence[int]]] = []
    for call, operands in graph.nodes:
        function = None
        if call.op.elementwise and call.op in ops.PRIMITIVES:
            function = elementwise(engine, call)
        elif call.op.expand and (call.op.elementwise or most == _MOST_LOWERED):
            function = _inlined(engine, call.op.expand(call), most)
        if function is None:
            return None
        steps.append((function, operands))
    results = operator.itemgetter(*graph.outputs)

    def run(*inputs: Any) -> Any:
        values = [*inputs, *constants]
        for function, operands in steps:
            if len(operands) == 2:
                values.append(_as_array(function(values[operands[0]], values[operands[1]])))
            else:
                values.append(_as_array(function(*[values[each] for each in operands])))
        return results(values)

    return run
