"""The one way from a function of tensors to a `Graph`: run it on tensors that hold symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType, Number
from ingle.core.errors import UnsupportedError
from ingle.core.promotion import number_converter
from ingle.core.symbolic import Symbolic, lifted
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.device import Device
from ingle.device.selector import Selector
from ingle.ir.graph import Graph, Symbol, apply_symbolically, build_graph
from ingle.ir.op import Call, Spec
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type


class Tracer(Backend):
    def prepare(self, call: Call) -> Kernel:
        if len(call.outputs) == 1:
            return lambda *operands: self.record(call, operands)[0]
        return lambda *operands: self.record(call, operands)

    def record(self, call: Call, operands: Sequence[Any]) -> list[Handle]:
        return apply_symbolically(call, operands)

    def upload(self, array: Array) -> Handle:
        return Symbol(Spec(array.shape, dtypes.as_dtype(array.dtype)), constant=array.copy())

    def download(self, handle: Handle, spec: Spec) -> Array:
        raise UnsupportedError("a decomposition can't read values: it runs once per signature")

    def supports_dtype(self, dtype: DType) -> bool:
        return True


TRACER = Tracer(Selector("tracer"))
_DEVICE = Device._of(TRACER)


def symbolic(symbol: Symbol) -> Tensor:
    return make(tensor_type(symbol.spec, _DEVICE), symbol)


@cached
def symbolic_scalar(number: Symbolic, dtype: DType) -> Symbol:
    """The scalar operand for a symbolic number: a constant that is worked out for each size."""
    return Symbol(Spec((), dtype, True), constant=lifted(_converted, number, dtype))


def _converted(number: Any, dtype: DType) -> Number:
    return number_converter(dtype)(number.item() if isinstance(number, np.generic) else number)


def trace(function: Callable[..., Any], /, *specs: Spec, **attrs: Any) -> Graph:
    """The graph of a function that gives a tensor, or a tuple or list of them."""
    symbols = [Symbol(spec) for spec in specs]
    result = function(*map(symbolic, symbols), **attrs)
    results = result if isinstance(result, tuple | list) else [result]
    return build_graph(symbols, [each._handle for each in results])
