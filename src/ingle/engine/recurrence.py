"""Recurrent layers on any runtime: its own matmul, then one kernel, for each step.

A layer whose steps are shorter than those launches is one kernel. Nothing is planned for each step,
so a new length costs no more than a known one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.recurrence import (
    MOST_UNITS,
    Stepping,
    backward_sequence,
    backward_step,
    forward_sequence,
    forward_step,
    step_geometry,
)
from ingle.compiler.layout import Layout, dense, layout_of
from ingle.core.dtypes import index_dtype
from ingle.core.symbolic import example, probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.engine.templates import Pass, TemplateRoutine
from ingle.functions.neural.recurrence import recurrence, recurrence_backward
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.tensor.dispatch import apply_many
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_MOST_PRODUCTS_OF_A_STEP = 1 << 17
"""On one multiprocessor or core. More take longer than a step's two launches."""
_THREADS_OF_A_MULTIPROCESSOR, _THREAD_MULTIPLE = 1024, 64


def _stepping(call: Call) -> Stepping:
    index = index_dtype(2 * max(spec.size for spec in (*call.inputs, *call.outputs)))
    return Stepping(call.attrs["cell"], call.output.dtype, index, call.attrs.get("saves", False))


def _weight(call: Call) -> Spec:
    return call.inputs[1 if call.op is recurrence else 3]


def _factors(call: Call) -> tuple[Layout, Layout]:
    """The operands of a step's product. Both run along the inner axis, which suits few rows."""
    is_forward, (_, batch, _), dtype = call.op is recurrence, *call.inputs[0][:2]
    gates, size = _weight(call).shape
    depth, columns = (size, gates) if is_forward else (gates, size)
    return dense((batch, depth), dtype), layout_of((depth, columns), (1, depth), dtype, True, True)


class Recurrence(Routine):
    """Its scratch is the product's left operand, going forward its result, and the matmul's own."""

    def __init__(self, engine: Engine, call: Call, matmul: Routine) -> None:
        self.name, self._call, self._matmul = call.op.name, call, matmul
        self._kernels, self._runtime = engine.kernels, engine.runtime
        self._factors = left, right = _factors(call)
        product = left.shape[0] * right.shape[1] * left.dtype.itemsize
        own = (left.nbytes, product) if call.op is recurrence else (left.nbytes,)
        self.scratch = (*own, *matmul.scratch_for(self._factors))

    def accepts(self, position: int, layout: Layout) -> bool:
        if self.input_order(position) and 1 not in layout.shape:
            return layout.strides == (1, layout.shape[0]) and layout.aligned
        return layout.is_contiguous and layout.aligned

    def input_order(self, position: int) -> tuple[int, ...] | None:
        return (1, 0) if self._call.op is recurrence_backward and position == 3 else None

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        call, runtime, attrs = self._call, self._runtime, self._call.attrs
        is_forward, count = call.op is recurrence, len(call.outputs)
        steps, state = call.inputs[0].shape[0], call.outputs[1]
        code = self._kernels.get((forward_step if is_forward else backward_step, _stepping(call)))
        geometry = step_geometry(*state.shape, runtime.target)  # type: ignore[call-arg, arg-type]
        cell = runtime.launcher(code.loaded, geometry, state.shape)
        multiply, self.source = self._matmul.bind(self._factors), code.source
        order = range(steps)[:: -1 if attrs["reverse"] == is_forward else 1]

        def forward(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            from_inputs, weight, bias, hidden, carry, *rest = buffers
            results, (operand, product, *scratch) = rest[:count], rest[count:]
            runtime.copy(operand, hidden, state.nbytes)
            runtime.copy(results[1], carry, state.nbytes)
            factors = operand, weight, product, *scratch
            used = product, from_inputs, bias, operand, *results
            for step in order:
                multiply(factors, ())
                cell(used, (step, 0))

        def backward(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            g, g_carry, saved, weight, *rest = buffers
            (product, *results), (operand, *scratch) = rest[:count], rest[count:]
            runtime.copy(results[0], g_carry, state.nbytes)
            factors, used = (
                (operand, weight, product, *scratch),
                (product, g, saved, operand, *results),
            )
            for step in order:
                cell(used, (step, int(step == order[0])))
                multiply(factors, ())

        return forward if is_forward else backward


class WholeSequences(TemplateRoutine):
    def input_order(self, position: int) -> tuple[int, ...] | None:
        return (1, 0) if self.call.op is recurrence and position == 1 else None

    def accepts(self, position: int, layout: Layout) -> bool:
        if self.input_order(position) and 1 not in layout.shape:
            return layout.strides == (1, layout.shape[0])
        return layout.is_contiguous

    def passes(self, layouts: Sequence[Layout]) -> Sequence[Pass]:
        call, is_forward = self.call, self.call.op is recurrence
        steps, (batch, size) = call.inputs[0].shape[0], call.outputs[1].shape
        threads = ceil_div(size, _THREAD_MULTIPLE) * _THREAD_MULTIPLE if self.target.is_gpu else 1
        geometry = Geometry(batch, threads, work=steps * batch * _weight(call).size)
        recipe = forward_sequence if is_forward else backward_sequence, _stepping(call)
        numbers = steps, int(call.attrs["reverse"] == is_forward), batch, size
        return [Pass(recipe, geometry, range(len(call.inputs) + len(call.outputs)), numbers)]


def _has_short_steps(call: Call, target: Target) -> bool:
    batch, size = call.outputs[1].shape
    if size > MOST_UNITS:
        return False
    at_once = max(target.parallelism // _THREADS_OF_A_MULTIPROCESSOR, 1) if target.is_gpu else 1
    return probably_less(ceil_div(batch, at_once) * _weight(call).size, _MOST_PRODUCTS_OF_A_STEP)


def _in_float32(call: Call) -> Graph:
    def program(*operands: Tensor) -> list[Tensor]:
        results = apply_many(call.op, *map(widened, operands), **call.attrs)
        return [converted(each, call.output.dtype) for each in results]

    return trace(program, *call.inputs)


@implements("plan", "cube", recurrence, recurrence_backward)
def _recurrence(engine: Engine, call: Call) -> Routine | Graph | None:
    dtype, limit = call.output.dtype, engine.runtime.target.binding_bytes
    if dtype not in engine.runtime.matmul_dtypes:
        return _in_float32(call) if dtype.is_half else None
    if limit and any(spec.nbytes > limit for spec in (*call.inputs, *call.outputs)):
        return None
    if _has_short_steps(call, engine.runtime.target):
        return WholeSequences(engine.kernels, call)
    factors = _factors(call := example(call))
    matmul = engine.routine(ops.matmul.call(*(Spec(x.shape, dtype) for x in factors)))
    if not isinstance(matmul, Routine) or not all(map(matmul.accepts, range(2), factors)):
        return None
    return Recurrence(engine, call, matmul.in_a_loop())
