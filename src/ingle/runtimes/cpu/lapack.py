"""LU and triangular systems, which NumPy's OpenBLAS has but NumPy doesn't offer."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from ingle.core.dtypes import Array, float32
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.functions.linalg.triangular import solve_triangular_
from ingle.ir import library_ops
from ingle.ir.op import Call
from ingle.runtimes.cpu.blas import OpenBlas, openblas
from ingle.runtimes.cpu.factorizations import FEWEST_MATRICES
from ingle.runtimes.cpu.routines import OnArrays

_COLUMN_MAJOR, _AS_IT_IS, _UPPER, _NON_UNIT, _RIGHT = 102, 111, 121, 131, 142
_MOST_PRODUCTS = 1 << 27
"""In a triangular system. Larger ones gain more from the decomposition's use of every core."""


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class _Lapack(OnArrays):
    template: str
    """The function's name, with a place for the dtype's letter."""

    def __init__(self, engine: Engine, call: Call, blas: OpenBlas) -> None:
        super().__init__(engine, call)
        self.attrs, is_single = call.attrs, call.output.dtype is float32
        self.function = blas.library[self.template.format("s" if is_single else "d")]


class Lu(_Lapack):
    template = "scipy_LAPACKE_{}getrf_work64_"

    def compute(self, *arrays: Array) -> None:
        (x, factors, orders), (rows, columns) = arrays, arrays[0].shape[-2:]
        swaps, (m, n) = np.empty(min(rows, columns), np.int64), map(ctypes.c_int64, (rows, columns))
        for index in np.ndindex(x.shape[:-2]):
            a, order = np.array(x[index], order="F"), list(range(rows))
            self.function(_COLUMN_MAJOR, m, n, _pointer(a), m, _pointer(swaps))
            for row, other in enumerate((swaps - 1).tolist()):
                order[row], order[other] = order[other], order[row]
            factors[index], orders[index] = a, order


class Triangular(_Lapack):
    """It solves the transposed system: on ARM, OpenBLAS 0.3.31's row-major strsm does nothing."""

    template = "scipy_cblas_{}trsm64_"

    def compute(self, *arrays: Array) -> None:
        a, b, result = arrays
        a, result[...] = np.broadcast_to(a, (*result.shape[:-2], *a.shape[-2:])), b
        shape = _UPPER + self.attrs["upper"], _AS_IT_IS, _NON_UNIT + self.attrs["unit"]
        m, n = map(ctypes.c_int64, result.shape[-2:])
        one = np.ctypeslib.as_ctypes_type(result.dtype)(1)
        for index in np.ndindex(result.shape[:-2]):
            operands = _pointer(a[index]), m, _pointer(result[index]), n
            self.function(_COLUMN_MAJOR, _RIGHT, *shape, n, m, one, *operands)


def _is_a_few_real_matrices(call: Call) -> bool:
    *batch, _, _ = call.output.shape
    return call.output.dtype.kind == "float" and math.prod(batch) < FEWEST_MATRICES


@implements("plan", "cpu", library_ops.lu, when=lambda call: call.output.dtype.kind == "float")
def _lu(engine: Engine, call: Call) -> Lu | None:
    blas = openblas(engine.runtime)
    return Lu(engine, call, blas) if blas else None


@implements("plan", "cpu", solve_triangular_, when=_is_a_few_real_matrices)
def _triangular(engine: Engine, call: Call) -> Triangular | None:
    blas, result = openblas(engine.runtime), call.output
    is_small = result.size * result.shape[-2] <= _MOST_PRODUCTS
    return Triangular(engine, call, blas) if blas and is_small else None
