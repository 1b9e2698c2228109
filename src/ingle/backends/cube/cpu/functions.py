"""Ops as functions of NumPy arrays, with the same elementwise bits as in a fused kernel."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.cpu.compiled import compiled
from ingle.backends.ndarray.elementwise import BUILDERS
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.symbolic import symbols_in
from ingle.device.eager import Function
from ingle.engine.engine import Engine
from ingle.functions.linalg.products import _linear, reshaping_matmul
from ingle.functions.reduce.statistics import _mean
from ingle.functions.shape.manipulation import _concat
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Op
from ingle.transforms.complex.lowering import has_complex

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
_MOST_INLINED = 6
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
        return functools.partial(_extreme, call.op is ops.maximum, call.output.dtype.numpy.type)
    function = compiled(engine, call)
    assert function is not None
    return function


def _extreme(is_maximum: bool, number: Any, x: Any, y: Any) -> Any:
    """Of two zeros, a kernel picks the second, and NumPy's own may pick either."""
    if type(y) is not np.ndarray and ((y := number(y)) or not np.signbit(y)):
        found = np.maximum(x, y) if is_maximum else np.minimum(x, y)
        if not y:
            found += y
        return found
    x = x if type(x) is np.ndarray else number(x)
    return np.where((x > y if is_maximum else x < y) | (x != x), x, y)[()]


def for_any_size(engine: Engine, call: Call) -> Function | None:
    """A function for a small call whose sizes may be symbolic. Its result has its own memory."""
    op, attrs = call.op, call.attrs
    if len(call.outputs) > 1 or op.replaces:
        return None
    is_complex = has_complex((*call.inputs, call.output))
    if op.elementwise and is_complex:
        return BUILDERS[op.name](call) if op in _EXACT_ON_COMPLEX else _on_complex(engine, call)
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
        return _affine if op is _linear else _product
    if op.expand is None or not op.elementwise:
        return None
    # Attributes are compiled in, and may never repeat.
    return _inlined(engine, op.expand(call)) or (None if attrs else compiled(engine, call))


def _product(x: Array, y: Array) -> Any:
    """`dot` starts sooner, but would copy a strided matrix."""
    return x.dot(y) if x.ndim == 1 == y.ndim else x @ y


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
    if call.op in (ops.real, ops.imag):
        return lambda z, part=operator.attrgetter(call.op.name): part(z).copy()
    return compiled(engine, call)


def _inlined(engine: Engine, graph: Graph) -> Function | None:
    """A graph of a few elementwise ops, such as `relu`."""
    constants = [each.value for each in graph.constants if each.spec.scalar]
    is_fixed = len(constants) == len(graph.constants) and next(symbols_in(constants), None) is None
    if not is_fixed or not 0 < len(graph.nodes) <= _MOST_INLINED:
        return None
    if min(graph.outputs) < len(graph.inputs) + len(constants):
        return None
    steps: list[tuple[Any, Sequence[int]]] = []
    for call, operands in graph.nodes:
        function = None
        if call.op.elementwise and call.op in ops.PRIMITIVES:
            function = elementwise(engine, call)
        elif call.op.expand and call.op.elementwise:
            function = _inlined(engine, call.op.expand(call))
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
