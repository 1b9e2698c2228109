"""Ops as functions of NumPy arrays, with the same elementwise bits as in a fused kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ingle.backends.ndarray.elementwise import BUILDERS
from ingle.compiler.kernel.program import Coefficients, Expression, LoopProgram, Store
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType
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
_MOST_INLINED = 6
_LONGEST_DOT, _MOST_PRODUCTS_IN_ONE_THREAD = 10_000, 1 << 18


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


class _Memory(NamedTuple):
    address: int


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
            given = np.broadcast_arrays(*[np.asarray(each, number) for each in operands])
            arrays = [np.asarray(each, order="C") for each in given]
        arrays.append(result := np.empty(arrays[0].shape, number))
        if result.size:
            with engine.queue.lock:
                launch_for(result.size)([_Memory(x.ctypes.data) for x in arrays], ())  # type: ignore[misc]
        return result

    return run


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
    if op.elementwise and op in ops.PRIMITIVES:
        return elementwise(engine, call)
    if op is _concat:
        return lambda *parts: np.concatenate(parts, attrs["axis"])
    if any(spec.dtype.is_half for spec in call.inputs):
        return None
    if op in _REDUCERS or op is _mean:
        reduce, dtype = _REDUCERS.get(op, np.add).reduce, call.output.dtype.numpy
        axes, keepdims = attrs["axes"], attrs["keepdims"]
        if op is _mean:
            return lambda x: reduce(x, axes, None, None, keepdims) / _count(x.shape, axes)
        return lambda x: reduce(x, axes, dtype, None, keepdims)
    if op in (ops.matmul, reshaping_matmul, _linear):
        return None if _wakes_threads(call) else _affine if op is _linear else np.matmul
    return _inlined(engine, op.expand(call)) if op.expand and not op.layout else None


def _wakes_threads(call: Call) -> bool:
    """NumPy's BLAS has threads of its own, which would then spin on our workers' cores."""
    x, y = call.inputs[:2]
    if x.ndim == y.ndim == 1:
        return x.size > _LONGEST_DOT
    products = call.output.size * x.shape[-1]
    return products > _MOST_PRODUCTS_IN_ONE_THREAD


def _affine(x: Array, weight: Array, *bias: Array) -> Any:
    return x @ weight.T + bias[0] if bias else x @ weight.T


def _count(shape: Sequence[int], axes: Sequence[int]) -> int:
    return math.prod([shape[axis] for axis in axes])


def _inlined(engine: Engine, graph: Graph) -> Function | None:
    """A composite of a few elementwise ops, such as `relu`."""
    calls, (output,) = [node.call for node in graph.nodes], graph.outputs
    is_simple = all(call.op.elementwise and call.op in ops.PRIMITIVES for call in calls)
    constants = [each.value for each in graph.constants if each.spec.scalar]
    is_fixed = len(constants) == len(graph.constants) and next(symbols_in(constants), None) is None
    if not (is_simple and is_fixed and 0 < len(calls) <= _MOST_INLINED):
        return None
    if output != len(graph.specs) - 1:
        return None
    steps: list[tuple[Callable[..., Any], Sequence[int]]]
    steps = [(elementwise(engine, call), operands) for call, operands in graph.nodes]

    def run(*inputs: Any) -> Any:
        values = [*inputs, *constants]
        for function, operands in steps:
            values.append(np.asarray(function(*[values[each] for each in operands])))
        return values[-1]

    return run
