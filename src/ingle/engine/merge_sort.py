"""`argsort` from generated kernels, for runtimes whose libraries have none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.sort import GROUP, merge_kernel
from ingle.compiler.layout import Layout
from ingle.core.dtypes import index_dtype
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Routine
from ingle.ir.op import Call


class MergeSort(Routine):
    """`argsort` along the last axis, on a GPU."""

    name = "argsort"

    def __init__(self, call: Call, kernels: KernelCache) -> None:
        self._keys, self._positions, self._kernels = call.inputs[0], call.output, kernels
        self.scratch = (self._positions.nbytes, self._keys.nbytes, self._keys.nbytes)

    def bind(self, layouts: Sequence[Layout]) -> Launch:
        size, length = self._keys.size, self._keys.shape[-1]
        dtypes = (self._keys.dtype, self._positions.dtype, index_dtype(2 * size + GROUP))
        loaded = self._kernels.get((merge_kernel, dtypes)).loaded
        geometry = Geometry(ceil_div(size, GROUP), GROUP)
        passes = [
            self._kernels.runtime.launcher(loaded, geometry, (size, length, 1 << bit))
            for bit in range(max(length - 1, 1).bit_length())
        ]

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            keys, *positions, even_keys, odd_keys = buffers
            for number, merge in enumerate(passes):
                side = (len(passes) - 1 - number) % 2  # So that the last pass writes the result.
                merged = odd_keys if side else even_keys
                merge((keys, positions[1 - side], merged, positions[side]), ())
                keys = merged

        return launch
