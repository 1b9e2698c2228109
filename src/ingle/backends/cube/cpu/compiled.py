"""One elementwise op as a kernel of its own, called on NumPy's arrays with no queue or plan.

It serves where NumPy's last bit may differ, or where a kernel's bits would take it many passes.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from ingle.compiler.kernel.templates.cpu.maps import Map, can_map, elementwise_map, geometry_for
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, float64
from ingle.core.shapes import Shape
from ingle.device.eager import Function
from ingle.engine.engine import Engine
from ingle.engine.runtime import Launch
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.transforms.complex.lowering import can_lower, has_complex, lower

_ndarray, _as_array, _empty = np.ndarray, np.asarray, np.empty
_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


class _Memory:
    __slots__ = ("address", "array")

    def __init__(self, array: Any) -> None:
        self.array = array
        try:  # This is several times quicker than `array.ctypes.data`.
            self.address = _address_of(_first_byte(array))
        except (TypeError, ValueError):  # It is read-only, or of a dtype that has no buffer format.
            self.address = array.ctypes.data


def compiled(engine: Engine, call: Call) -> Function | None:
    """For operands of any shape, which it converts to the call's dtypes."""
    inputs = [spec if spec.scalar else spec._replace(shape=(2,)) for spec in call.inputs]
    return _compiled(engine, call.op.call(*inputs, **call.attrs))


@cached
def _compiled(engine: Engine, call: Call) -> Function | None:
    graph = Graph.of_call(call)
    if has_complex(graph.specs):
        if not can_lower(graph):
            return None
        graph = lower(graph)
    if not can_map(graph):
        return None
    dtypes = tuple(spec.dtype for spec in call.inputs)
    lock, result_dtype = engine.queue.lock, call.output.dtype.numpy

    @functools.cache
    def kernel_for(*are_numbers: bool) -> Any:
        work = Map(graph, dtypes, are_numbers, call.output.dtype)
        return engine.kernels.get((elementwise_map, work)).loaded

    @functools.lru_cache(16)
    def launch_for(size: int, *are_numbers: bool) -> Launch:
        return engine.runtime.launcher(kernel_for(*are_numbers), geometry_for(size), (size,))

    def run(*operands: Any) -> Any:
        shape: Shape = ()
        are_numbers = []
        for x in operands:
            own = x.shape if type(x) is _ndarray else ()
            are_numbers.append(not own)
            if own and own != shape:
                shape = np.broadcast(*operands).shape if shape else own
        result = _empty(shape, result_dtype)
        if not result.size:
            return result
        buffers: list[Any] = []
        numbers: list[Any] = []
        for x, dtype, is_number in zip(operands, dtypes, are_numbers):  # noqa: B905
            if is_number:
                numbers += _parts(x, dtype)
            else:
                dense = (
                    _as_array(x, dtype.numpy, "C") if x.shape == shape else _spread(x, shape, dtype)
                )
                buffers.append(_Memory(dense))
        buffers.append(_Memory(result))
        with lock:
            launch_for(result.size, *are_numbers)(buffers, numbers)
        return result if shape else result[()]

    return run


def _parts(x: Any, dtype: DType) -> tuple[Any, ...]:
    if dtype.kind == "complex":
        return float(x.real), float(x.imag)
    return (x if type(x) is float and dtype is float64 else dtype.numpy.type(x).item(),)


def _spread(x: Array, shape: Shape, dtype: DType) -> Array:
    filled = _empty(shape, dtype.numpy)
    filled[...] = x
    return filled
