"""The backend whose values are symbols: running a function on it gives the function's graph."""

from __future__ import annotations

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import UnsupportedError
from ingle.device.backend import Backend, Kernel
from ingle.device.selector import Selector
from ingle.ir.graph import Symbol, apply_symbolically
from ingle.ir.op import Call, Spec


class Tracer(Backend):
    def prepare(self, call: Call) -> Kernel:
        if len(call.outputs) == 1:
            return lambda *operands: apply_symbolically(call, operands)[0]
        return lambda *operands: apply_symbolically(call, operands)

    def upload(self, array: Array) -> Symbol:
        return Symbol(Spec(array.shape, dtypes.as_dtype(array.dtype)), constant=array.copy())

    def download(self, handle: Symbol, spec: Spec) -> Array:
        raise UnsupportedError("a decomposition can't read values: it runs once per signature")

    def supports_dtype(self, dtype: DType) -> bool:
        return True


TRACER = Tracer(Selector("tracer"))
