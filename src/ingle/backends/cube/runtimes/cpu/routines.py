"""What NumPy does best: sorting, and matrix products by its BLAS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.layout import Layout, dense
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.runtime import Launch, Routine
from ingle.backends.cube.runtimes.cpu.blocks import host_bytes
from ingle.backends.cube.runtimes.matrices import matrix_form
from ingle.core.dtypes import Array
from ingle.ir.op import Call


def _viewer(layout: Layout) -> Callable[[Storage], Array]:
    """For strides that aren't negative."""
    dtype = layout.dtype.numpy
    strides = tuple(stride * dtype.itemsize for stride in layout.strides)
    span = dtype.itemsize + sum(s * (n - 1) for s, n in zip(strides, layout.shape, strict=True))
    return lambda storage: np.ndarray(layout.shape, dtype, host_bytes(storage, span), 0, strides)


class _OnArrays(Routine):
    def __init__(self, call: Call) -> None:
        self.name, self._result = call.op.name, dense(call.output.shape, call.output.dtype)

    def compute(self, *arrays: Array) -> None:
        raise NotImplementedError

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        viewers = [_viewer(layout) for layout in (*layouts, self._result)]

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            self.compute(*[view(buffer) for view, buffer in zip(viewers, buffers, strict=True)])

        return launch


class Argsort(_OnArrays):
    def compute(self, *arrays: Array) -> None:
        arrays[1][...] = np.argsort(arrays[0], stable=True)


class Matmul(_OnArrays):
    def accepts(self, position: int, layout: Layout) -> bool:
        return matrix_form(layout) is not None and min(layout.strides) >= 0

    def compute(self, *arrays: Array) -> None:
        with np.errstate(all="ignore"):
            np.matmul(*arrays)
