"""Routines that call NumPy, such as a matmul for builds of NumPy with another BLAS."""

from __future__ import annotations

import ctypes
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ingle.compiler.layout import Layout, dense
from ingle.core.dtypes import Array
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call
from ingle.runtimes.cpu.runtime import CpuRuntime
from ingle.runtimes.matrices import is_matrix

_ADDRESS_SPACE = ctypes.c_char * (1 << 62)


def _viewer(layout: Layout) -> Callable[[Storage], Array]:
    """A function that gives an array on a storage's memory. No stride may be negative."""
    dtype, (_, span) = layout.dtype.numpy, layout.span
    strides = tuple(stride * dtype.itemsize for stride in layout.strides)

    def view(storage: Storage) -> Array:
        memory = memoryview(_ADDRESS_SPACE.from_address(storage.address))[:span]
        return np.ndarray(layout.shape, dtype, memory, 0, strides)

    return view


class OnArrays(Routine):
    def __init__(self, engine: Engine, call: Call) -> None:
        self._workers = cast(CpuRuntime, engine.runtime).workers
        self.name, self._results = call.op.name, call.outputs

    @abstractmethod
    def compute(self, *arrays: Array) -> None: ...

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        results = (dense(each.shape, each.dtype) for each in self._results)
        viewers = [_viewer(layout) for layout in (*layouts, *results)]

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            arrays = [view(buffer) for view, buffer in zip(viewers, buffers, strict=True)]
            self._workers.call(functools.partial(self.compute, *arrays))

        return launch


class NumpyMatmul(OnArrays):
    def accepts(self, position: int, layout: Layout) -> bool:
        return is_matrix(layout) and all(stride >= 0 for stride in layout.strides)

    def compute(self, *arrays: Array) -> None:
        with np.errstate(all="ignore"):
            np.matmul(*arrays)
