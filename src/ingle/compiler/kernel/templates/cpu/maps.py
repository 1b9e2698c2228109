"""A graph of elementwise ops over dense arrays, whose complex numbers are interleaved as NumPy's.

Buffers: the operands that are arrays, then the result. Parameters: the parts of the other operands,
then the number of elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.elementwise import compute
from ingle.compiler.kernel.halves import from_memory, memory_dtype, to_memory
from ingle.compiler.kernel.ir import Buffer, Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.core.dtypes import DType, accumulator, int32, int64, real_part
from ingle.core.symbolic import is_symbolic
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call

_REPEATING = (ops.full, ops.broadcast_to)
_ELEMENTS = 4096
"""In a group."""
_WORK_FOR_AN_ELEMENT = 6


class Map(NamedTuple):
    graph: Graph
    """On real values, with two for each complex operand or result."""
    operands: tuple[DType, ...]
    are_numbers: tuple[bool, ...]
    result: DType


def geometry_for(size: int) -> Geometry:
    return Geometry(ceil_div(size, _ELEMENTS), work=size * _WORK_FOR_AN_ELEMENT)


def can_map(graph: Graph) -> bool:
    for spec, value in graph.constants:
        if not spec.scalar or spec.dtype.is_half or is_symbolic(value):
            return False
    return all(
        call.op.elementwise or call.op in _REPEATING
        if call.op in ops.PRIMITIVES
        else call.op.expand is not None and can_map(call.op.expand(call))
        for call, _ in graph.nodes
    )


def _parts(dtype: DType) -> int:
    return 2 if dtype.kind == "complex" else 1


def _evaluated(builder: Builder, graph: Graph, inputs: Sequence[Register]) -> list[Register]:
    def apply(call: Call, given: list[Register]) -> list[Register]:
        # A number may be used by ops of several dtypes.
        given = [x.to(accumulator(spec.dtype)) for x, spec in zip(given, call.inputs, strict=True)]
        if call.op in _REPEATING:
            return given
        if call.op.expand is not None and call.op not in ops.PRIMITIVES:
            return _evaluated(builder, call.op.expand(call), given)
        return [compute(call.op.name, given, call.inputs[0].dtype, call.output.dtype)]

    return graph.evaluate(inputs, lambda each: builder.constant(each.value, each.spec.dtype), apply)


class _Vector(NamedTuple):
    """Some elements in a row. If they may pass the end, only `left` of them exist."""

    first: Register
    lanes: int
    left: Register | None

    def _places(self, parts: int) -> list[tuple[Register, Mask]]:
        ramp, left = self.first.builder.ramp(int32, self.lanes), self.left
        return [
            (self.first * parts + at, None if left is None else ramp < left * parts - at)
            for at in range(0, parts * self.lanes, self.lanes)
        ]

    def load(self, buffer: Buffer, dtype: DType) -> list[Register]:
        load, places = self.first.builder.load, self._places(_parts(dtype))
        low, *high = (load(buffer, at, mask, self.lanes) for at, mask in places)
        if not high:
            return [from_memory(low, dtype)]
        return [low.pick(range(part, 2 * self.lanes, 2), high[0]) for part in (0, 1)]

    def store(self, buffer: Buffer, dtype: DType, parts: Sequence[Register]) -> None:
        builder, lanes = self.first.builder, self.lanes
        values = [builder.spread(to_memory(each, real_part(dtype)), lanes) for each in parts]
        if len(values) == 2:
            order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            values = [values[0].pick(half, values[1]) for half in (order[:lanes], order[lanes:])]
        for (at, mask), value in zip(self._places(len(values)), values, strict=True):
            builder.store(buffer, at, value, mask)


def elementwise_map(work: Map, target: Target) -> Kernel:
    builder = Builder("map", target)
    sources: list[Buffer | list[Register]] = [
        [builder.parameter(accumulator(real_part(dtype))) for _ in range(_parts(dtype))]
        if is_number
        else builder.buffer(memory_dtype(real_part(dtype)))
        for dtype, is_number in zip(work.operands, work.are_numbers, strict=True)
    ]
    result = builder.buffer(memory_dtype(real_part(work.result)), writable=True)
    lanes = target.vector_bytes // max(4, *(spec.dtype.itemsize for spec in work.graph.specs))

    def write(vector: _Vector) -> None:
        inputs: list[Register] = []
        for source, dtype in zip(sources, work.operands, strict=True):
            inputs += source if isinstance(source, list) else vector.load(source, dtype)
        vector.store(result, work.result, _evaluated(builder, work.graph, inputs))

    start = builder.place("group", int64) * _ELEMENTS
    stop = (start + _ELEMENTS).at_most(builder.parameter(int64))
    # Where masks cost nothing, one copy of the body serves, and compiles in half the time.
    whole = start if target.mask_registers else stop - (stop & (lanes - 1))
    if not target.mask_registers:
        with builder.loop(start, whole, lanes) as first:
            write(_Vector(first, lanes, None))
    with builder.loop(whole, stop, lanes) as first:
        write(_Vector(first, lanes, (stop - first).to(int32)))
    return builder.kernel
