"""A few large triangular systems, by cuBLAS. The templates take a launch for each block."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.compiler.layout import Layout
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime
from ingle.functions.linalg.triangular import solve_triangular_
from ingle.functions.shape.manipulation import broadcast_to
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.runtimes.cuda.math.jobs import Job, JobRoutine, run
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_RIGHT, _NOT_TRANSPOSED = 1, 0
_FUNCTIONS = {dtypes.float32: "strsm", dtypes.float64: "dtrsm"}
_WORKSPACE_BYTES = 4 << 20
_SMALL_SIDE = 64


@functools.cache
def _session(runtime: Runtime) -> tuple[Any, int]:
    library = importlib.import_module("nvmath.bindings.cublas")
    return library, library.create()


class _Triangular(JobRoutine):
    """cuBLAS sees each matrix's transpose, so it solves from the right, by the other triangle."""

    name, scratch = "trsm", (_WORKSPACE_BYTES,)

    def __init__(self, runtime: Runtime, job: Job, upper: bool, unit: bool) -> None:
        self._runtime, self._job, self._session = runtime, job, _session(runtime)
        self._form = _RIGHT, int(not upper), _NOT_TRANSPOSED, int(unit)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        (library, handle), runtime, (a, b) = self._session, self._runtime, self._job.operands
        (*batch, side, columns), solve = b.shape, getattr(library, _FUNCTIONS[b.dtype])
        count, one = math.prod(batch), np.ctypeslib.as_ctypes_type(b.dtype.numpy)(1)

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            matrices, sides, result, work = buffers
            runtime.copy(result, sides, b.nbytes)
            library.set_stream(handle, runtime.stream_number() or 0)
            library.set_workspace(handle, work.address, _WORKSPACE_BYTES)  # For graphs.
            head = handle, *self._form, columns, side, ctypes.addressof(one)
            for i in range(count):
                matrix = matrices.address + i * a.nbytes // count
                solve(*head, matrix, side, result.address + i * b.nbytes // count, columns)

        return launch


def _suits(call: Call) -> bool:
    *batch, side, _ = call.output.shape
    return call.output.dtype in _FUNCTIONS and side > _SMALL_SIDE * math.prod(batch)


@implements("plan", "cuda", solve_triangular_, when=_suits)
def _graph(engine: Engine, call: Call) -> Graph:
    def solved(a: Tensor, b: Tensor) -> Tensor:
        a, b = (broadcast_to(x, (*call.output.shape[:-2], *x.shape[-2:])) for x in (a, b))
        options = call.attrs["upper"], call.attrs["unit"]
        return run(_Triangular, [a, b], [Spec(b.shape, b.dtype)], *options)[0]

    return trace(solved, *call.inputs)
