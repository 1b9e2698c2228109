"""The short path's routes as kernels, for calls that dispatch doesn't offer it: tracked ones, ops
with no tensor operand, and those that a graph, a group or a server makes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.backends.cube.cpu.arrays import TINY, ArrayBuffer, array_of, slices_of, view_in
from ingle.backends.cube.cpu.short_routes import ShortRoute, route_of
from ingle.core.dtypes import Array, DType
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.shapes import Shape
from ingle.core.small_work import MOST
from ingle.device.backend import Kernel, Resizable
from ingle.engine.engine import Engine
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Call, Op, Sizes

Hold = Callable[[Array], ArrayBuffer]

_quiet, _as_array = QUIET_NUMPY.copy, np.asarray


def short_kernels(engine: Engine, call: Call, queued: Resizable, hold: Hold) -> Resizable:
    """`queued`, unless NumPy can do the call. `hold` counts a result that isn't tiny."""
    op, specs = call.op, (*call.inputs, *call.outputs)
    if op in (ops.reshape, ops.permute):
        return functools.partial(_rearranging, op, call.attrs.get("axes"), queued)
    is_tiny_slice = op is ops.slice_ and 0 < call.output.nbytes <= TINY
    if is_tiny_slice and min(steps := call.attrs["steps"], default=0) > 0:
        return functools.partial(_slicing, engine, steps, queued)
    if op is commit:
        return functools.partial(_committing, engine, queued)
    if any(spec.dtype.is_half for spec in specs):
        return queued
    if op in (ops.full, ops.iota) and 0 < call.output.size <= MOST:
        make = functools.partial(_creation, op, call.output.dtype)
        return lambda sizes: _at_once(engine, make(*sizes), call, queued(sizes), hold)
    # Past this, a step that repeats gains more by fusing, and its backward pass with it.
    if call.sizes or not all(0 < spec.nbytes <= TINY for spec in specs):
        return queued
    if (route := route_of(engine, call)) is None:
        return queued
    kernel = _at_once(engine, route, call, queued(()), ArrayBuffer)
    return lambda sizes: kernel


def _creation(op: Op, dtype: DType, size: Any) -> ShortRoute:
    if op is ops.full:
        return ShortRoute(lambda value: np.full(size, value, dtype.numpy))
    return ShortRoute(lambda: np.arange(size, dtype=dtype.numpy))


def _at_once(engine: Engine, route: ShortRoute, call: Call, record: Kernel, hold: Hold) -> Kernel:
    """It needs an empty queue, so that a tiny op still fuses with the work around it."""
    queued, inspectors, stats = engine.queue.open, engine.queue.inspectors, engine.stats
    optimizers = engine.optimizers.references if route.reorders else ()
    function, scalars = route.function, [spec.scalar for spec in call.inputs]

    def run(*operands: Any) -> Any:
        if queued or inspectors or optimizers:
            return record(*operands)
        arrays = []
        for operand, is_scalar in zip(operands, scalars):  # noqa: B905
            array = operand if is_scalar else operand.array
            if array is None and (array := array_of(operand)) is None:
                return record(*operands)
            arrays.append(array)
        stats.kernels_launched += 1
        return hold(_as_array(_quiet().run(function, *arrays)))

    return run


def _committing(engine: Engine, queued: Resizable, sizes: Sizes) -> Kernel:
    record, is_busy = queued(sizes), engine.queue.open
    return lambda old, new: new if type(new) is ArrayBuffer and not is_busy else record(old, new)


def _rearranging(op: Op, axes: Any, queued: Resizable, sizes: Sizes) -> Kernel:
    """NumPy makes the view of a value that it holds."""
    record: Kernel | None = None

    def run(x: LazyBuffer) -> Any:
        nonlocal record
        if type(x) is ArrayBuffer and x.array.size:
            if op is ops.permute:
                return view_in(x, x.array.transpose(axes))
            try:
                return view_in(x, x.array.reshape(sizes[0], copy=False))
            except ValueError:
                pass
        record = record or queued(sizes)
        return record(x)

    return run


def _slicing(engine: Engine, steps: Shape, queued: Resizable, sizes: Sizes) -> Kernel:
    record, is_busy = queued(sizes), engine.queue.open
    counts, starts = sizes

    def run(x: LazyBuffer) -> Any:
        if is_busy or (array := array_of(x)) is None:
            return record(x)
        return view_in(x, array[slices_of(starts, counts, steps)])

    return run
