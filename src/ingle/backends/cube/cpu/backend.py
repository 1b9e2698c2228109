"""Cube on the cpu, where NumPy does the work that is too small to be worth queueing."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

from ingle.backends.cube.backend import CubeBackend
from ingle.backends.cube.cpu.arrays import TINY, ArrayBuffer, array_of
from ingle.backends.cube.cpu.interpreter import interpret
from ingle.backends.cube.cpu.short_kernels import short_kernels
from ingle.backends.cube.cpu.short_writes import CpuShortPath
from ingle.core.dtypes import Array
from ingle.core.shapes import Shape
from ingle.core.small_work import MOST
from ingle.device.backend import Handle, Resizable
from ingle.device.records import MemoryUsage, PoolUsage
from ingle.device.selector import Selector
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.runtime import Runtime
from ingle.ir.op import Call, Spec

_SMALL = 256 << 10
"""In bytes. Up to here, NumPy copies a value sooner than a launch would."""


class CpuBackend(CubeBackend):
    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector, runtime)
        self._ledger = self.memory.ledger
        """Counts the results that NumPy allocates, unless they are tiny."""
        self.queue.pieces.interpreter = functools.partial(interpret, self)
        self._inspectors = self.queue.inspectors

    def short_path(self, family: Any) -> CpuShortPath | None:
        return None if family.dtype.is_half else CpuShortPath(self, family, self._ledger)

    def _counting(self, array: Array) -> ArrayBuffer:
        if array.nbytes > TINY and array.base is None:
            self._ledger.add(array, array.nbytes)
        return ArrayBuffer(array)

    def memory_usage(self) -> MemoryUsage:
        own, numpys = super().memory_usage(), self._ledger.usage()
        extra = {pool.name: pool for pool in numpys.pools}
        pools = [_together(x, extra[x.name]) if x.name in extra else x for x in own.pools]
        return MemoryUsage(tuple(pools), max(own.bytes_peak, numpys.bytes_peak))

    @contextlib.contextmanager
    def persistent_allocations(self) -> Iterator[None]:
        with super().persistent_allocations(), self._ledger.persistent():
            yield

    def upload(self, array: Array) -> Handle:
        if array.dtype.kind == "c" and 0 < array.nbytes <= _SMALL and not self._inspectors:
            return self._counting(array.copy())
        return super().upload(array)

    def slice_at_once(self, handle: Any, key: Any) -> tuple[Handle, Shape] | None:
        is_complex = type(handle) is ArrayBuffer and handle.array.dtype.kind == "c"
        return None if is_complex else super().slice_at_once(handle, key)

    def store(self, array: Array) -> LazyBuffer:
        if 0 < array.nbytes <= TINY and not self._inspectors:
            return ArrayBuffer(array.copy())
        return super().store(array)

    def download(self, handle: Handle, spec: Spec) -> Array:
        if type(handle) is ArrayBuffer and handle.array.nbytes <= _SMALL:
            self.errors.raise_cancelled()
            return handle.array.copy()
        return super().download(handle, spec)

    def download_all(self, values: Sequence[tuple[Handle, Spec]]) -> list[Array]:
        arrays = [array_of(handle) if spec.size <= MOST else None for handle, spec in values]
        if self.shared or any(each is None for each in arrays):
            return super().download_all(values)
        self.errors.raise_cancelled()
        return [each.copy() for each in arrays]  # type: ignore[union-attr]

    def copy_lazily(self, handle: Handle, spec: Spec) -> Handle:
        if type(handle) is ArrayBuffer and handle.array.nbytes <= _SMALL:
            return self._counting(handle.array.copy())
        return super().copy_lazily(handle, spec)

    def _queued(self, call: Call) -> Resizable:
        return short_kernels(self, call, super()._queued(call), self._counting)


def _together(a: PoolUsage, b: PoolUsage) -> PoolUsage:
    return PoolUsage(a.name, *map(operator.add, astuple(a)[1:], astuple(b)[1:]))
