"""A custom op's kernel. Its author computes one element, and this adds the loops and stores."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elements import (
    CURRENT_KERNEL,
    DivergentLoopError,
    Element,
    KernelContext,
    Operand,
    to_register,
)
from ingle.compiler.kernel.halves import memory_dtype, rounded, to_memory
from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import DType
from ingle.core.errors import ExtensionError
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call, Spec

_GPU_GROUP = 256
_CPU_CHUNK = 1024
"""How many elements of a row a group takes on a CPU."""
_SHORTEST_VECTOR_ROW = 4
_WORK_PER_ELEMENT = 32


class _Input(NamedTuple):
    dtype: DType
    ndim: int
    scalar: bool
    last_axis: str


class _Description(NamedTuple):
    """All that the kernel depends on. Sizes are its arguments."""

    name: str
    implementation: Callable[..., Sequence[Any]]
    attr_items: tuple[tuple[str, Any], ...]
    inputs: tuple[_Input, ...]
    outputs: tuple[DType, ...]
    ndim: int
    index_dtype: DType
    has_long_rows: bool


class ExtensionKernel(Routine):
    def __init__(self, call: Call, implementation: Any, kernels: KernelCache) -> None:
        self.name, self._call, self._kernels = call.op.name, call, kernels
        self._recipe = (_generate, _describe(call, implementation))
        _generate(self._recipe[1], kernels.runtime.target)  # So that a mistake shows at the call.

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        runtime, result = self._kernels.runtime, self._call.output
        if runtime.target.is_gpu:
            geometry = Geometry(ceil_div(result.size, _GPU_GROUP), _GPU_GROUP)
        else:
            columns = (1, *result.shape)[-1]
            groups = result.size // columns * ceil_div(columns, _CPU_CHUNK)
            work = max(spec.size for spec in (result, *self._call.inputs)) * _WORK_PER_ELEMENT
            geometry = Geometry(groups, work=work)
        sizes = [size for spec in (result, *self._call.inputs) for size in spec.shape]
        loaded, self.source = self._kernels.get(self._recipe)
        return runtime.launcher(loaded, geometry, sizes)


def _describe(call: Call, implementation: Any) -> _Description:
    shape, specs = call.output.shape, (*call.inputs, *call.outputs)
    if any(spec.shape != shape for spec in call.outputs):
        shapes = " and ".join(str(spec.shape) for spec in call.outputs)
        raise ExtensionError(f"{call.op}: a kernel's results need one shape, not {shapes}")
    if any(spec.dtype.kind == "complex" for spec in specs):
        raise ExtensionError(f"{call.op}: a kernel takes and gives no complex dtype")

    def last_axis(spec: Spec) -> str:
        if spec.shape[-1:] == (1,):
            return "one"
        return "same" if spec.shape[-1:] == shape[-1:] else ""

    return _Description(
        call.op.name,
        implementation,
        call.attr_items,
        tuple(_Input(spec.dtype, spec.ndim, spec.scalar, last_axis(spec)) for spec in call.inputs),
        tuple(spec.dtype for spec in call.outputs),
        len(shape),
        dtypes.index_dtype(max(spec.size for spec in specs) + _CPU_CHUNK),
        (0, *shape)[-1] >= _SHORTEST_VECTOR_ROW,
    )


@cached
def _generate(description: _Description, target: Target) -> Kernel:
    if description.has_long_rows and not target.is_gpu:
        with contextlib.suppress(DivergentLoopError):
            lanes = target.vector_bytes // 4
            return contextvars.copy_context().run(_generate_for_lanes, description, target, lanes)
    return contextvars.copy_context().run(_generate_for_lanes, description, target, 1)


def _generate_for_lanes(description: _Description, target: Target, lanes: int) -> Kernel:
    builder, index = Builder(description.name, target), description.index_dtype
    current = KernelContext(description.name, builder, lanes=lanes)
    CURRENT_KERNEL.set(current)
    operands = [_declare(builder, each) for each in description.inputs]
    results = [builder.buffer(memory_dtype(dtype), True) for dtype in description.outputs]
    sizes = [builder.parameter(index) for _ in range(description.ndim)]
    for x in operands:
        if isinstance(x, Operand):
            x.shape = tuple(Element(builder.parameter(index), index) for _ in range(x.ndim))
    *outer, columns = sizes or [builder.constant(1, index)]
    distribute = _on_a_gpu if target.is_gpu else _on_a_cpu
    with distribute(current, outer, columns) as (row, first):
        column = first
        if lanes > 1:
            column = builder.ramp(index, lanes) + first
            current.first, current.inside = first, column < columns
            column = column.at_most(columns - 1)  # Spare lanes repeat the last element.
        position = [*_unravelled(row, outer), column][: description.ndim]
        current.position = tuple(Element(each, index) for each in position)
        found = description.implementation(*operands, **dict(description.attr_items))
        if len(found) != len(results):
            raise current.refuse(f"its kernel gives {len(found)} results, not {len(results)}")
        for x, buffer, dtype in zip(found, results, description.outputs, strict=True):
            value = builder.spread(to_memory(to_register(x, dtype), dtype), lanes)
            builder.store(buffer, row * columns + first, value, current.inside)
    return builder.kernel


def _declare(builder: Builder, given: _Input) -> Element | Operand:
    if not given.scalar:
        return Operand(given.dtype, given.ndim, given.last_axis)
    number = builder.parameter(dtypes.accumulator(given.dtype))
    return Element(rounded(number, given.dtype), given.dtype)


@contextlib.contextmanager
def _on_a_gpu(
    current: KernelContext, outer: Sequence[Register], columns: Register
) -> Iterator[tuple[Register, Register]]:
    """Open the kernel's body, and give this thread's row and column."""
    builder = current.builder
    element = builder.global_thread(_GPU_GROUP, columns.dtype)
    with builder.when(element < functools.reduce(Register.__mul__, outer, columns)):
        yield element / columns, element % columns


@contextlib.contextmanager
def _on_a_cpu(
    current: KernelContext, outer: Sequence[Register], columns: Register
) -> Iterator[tuple[Register, Register]]:
    """Open a loop over this group's chunk of a row, and give the row and each vector's column."""
    group = current.builder.place("group", columns.dtype)
    chunks = (columns + (_CPU_CHUNK - 1)) / _CPU_CHUNK
    row, start = group / chunks, group % chunks * _CPU_CHUNK
    stop = (start + _CPU_CHUNK).at_most(columns)
    with current.builder.loop(start, stop, current.lanes) as first:
        yield row, first


def _unravelled(row: Register, sizes: Sequence[Register]) -> list[Register]:
    position = []
    for size in reversed(sizes[1:]):
        position.append(row % size)
        row = row / size
    return [row, *reversed(position)] if sizes else []
