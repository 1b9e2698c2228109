"""Cube on the cpu, where NumPy does the work that is too small to be worth queueing."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from ingle.backends.cube.backend import CubeBackend
from ingle.backends.cube.cpu import functions
from ingle.backends.cube.cpu.arrays import TINY, ArrayBuffer, array_of, view_in
from ingle.backends.cube.cpu.interpreter import interpret
from ingle.backends.cube.cpu.short_writes import CpuShortPath
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.host_data import QUIET_NUMPY
from ingle.core.shapes import Shape
from ingle.core.small_work import MOST
from ingle.device.backend import Handle, Kernel, Resizable
from ingle.device.eager import Function
from ingle.device.ledger import Ledger
from ingle.device.records import MemoryUsage, PoolUsage
from ingle.device.selector import Selector
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.runtime import Runtime
from ingle.functions.shape.manipulation import _concat
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Call, Sizes, Spec

_NEW_AND_SMALL = 256 << 10
"""Up to here, it is quicker than binding a plan to sizes that haven't been seen."""

_quiet, _as_array = QUIET_NUMPY.copy, np.asarray


class CpuBackend(CubeBackend):
    """A tiny op runs at once if the queue is empty: no earlier op can fail, or fuse with it."""

    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        self._ledger = Ledger()
        """Counts the results that NumPy allocates, unless they are tiny."""
        super().__init__(selector, runtime)
        self.queue.pieces.interpreter = functools.partial(interpret, self)
        self._open, self._inspectors = self.queue.open, self.queue.inspectors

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
        return MemoryUsage(tuple(pools), own.bytes_peak + numpys.bytes_peak)

    def memory_cleanup(self) -> None:
        super().memory_cleanup()
        self._ledger.start_new_peak()

    @contextlib.contextmanager
    def persistent_allocations(self) -> Iterator[None]:
        with super().persistent_allocations(), self._ledger.persistent():
            yield

    def upload(self, array: Array) -> Handle:
        if array.dtype.kind == "c" and 0 < array.nbytes <= _NEW_AND_SMALL and not self._inspectors:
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
        if type(handle) is ArrayBuffer and handle.array.nbytes <= _NEW_AND_SMALL:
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
        if type(handle) is ArrayBuffer and handle.array.nbytes <= _NEW_AND_SMALL:
            return self._counting(handle.array.copy())
        return super().copy_lazily(handle, spec)

    def _queued(self, call: Call, is_generic: bool = False) -> Resizable:
        queued = super()._queued(call)
        specs = (*call.inputs, *call.outputs)
        if call.op in (ops.reshape, ops.permute):
            return functools.partial(_rearranging, call.op, call.attrs.get("axes"), queued)
        if call.op is commit:
            return functools.partial(self._committing, queued)
        limit = _NEW_AND_SMALL if is_generic else TINY
        if call.op in (ops.full, ops.iota):
            limit = MOST * call.output.dtype.itemsize
        if not all(0 < spec.nbytes <= limit for spec in specs):
            return queued
        is_tiny = all(spec.nbytes <= TINY for spec in specs)
        if call.op in (ops.full, ops.iota):
            make = functools.partial(
                _filled if call.op is ops.full else _counted, call.output.dtype
            )
            if call.output.dtype.is_half:
                return queued
            return lambda sizes: self._at_once(make(*sizes), call, queued(sizes), False)
        if (
            call.sizes
            or functions.wakes_threads(call)
            or (function := functions.for_any_size(self, call)) is None
        ):
            return queued
        record = queued(())
        at_once = self._at_once(function, call, record, is_tiny)
        if not (call.op.elementwise or call.op is _concat):  # It may add in another order.
            at_once = functools.partial(_unless, self.optimizers.references, record, at_once)
        return (lambda sizes: at_once) if is_tiny else functools.partial(_once, at_once, record)

    def _committing(self, queued: Resizable, sizes: Sizes) -> Kernel:
        record = queued(sizes)
        return lambda old, new: (
            new if type(new) is ArrayBuffer and not self._open else record(old, new)
        )

    def _at_once(self, function: Function, call: Call, record: Kernel, is_tiny: bool) -> Kernel:
        queued, inspectors, stats = self._open, self._inspectors, self.stats
        scalars = [spec.scalar for spec in call.inputs]
        hold = ArrayBuffer if is_tiny else self._counting

        def run(*operands: Any) -> Any:
            if queued or inspectors:
                return record(*operands)
            arrays = []
            for operand, is_scalar in zip(operands, scalars):  # noqa: B905
                array = operand if is_scalar else operand.array
                if array is None and (array := array_of(operand)) is None:
                    return record(*operands)
                arrays.append(array)
            stats.kernels_launched += 1
            return hold(_as_array(_quiet().run(function, *arrays)))

        def run_pair(x: Any, y: Any) -> Any:  # The commonest case, without the loop.
            if queued or inspectors:
                return record(x, y)
            left, right = x.array, y if scalars[1] else y.array
            if left is None or right is None:
                return run(x, y)
            stats.kernels_launched += 1
            return hold(_as_array(_quiet().run(function, left, right)))

        return run_pair if len(scalars) == 2 and not scalars[0] else run


def _together(a: PoolUsage, b: PoolUsage) -> PoolUsage:
    return PoolUsage(a.name, *map(operator.add, astuple(a)[1:], astuple(b)[1:]))


def _unless(condition: object, instead: Kernel, usual: Kernel, *operands: Any) -> Any:
    return instead(*operands) if condition else usual(*operands)


def _once(first: Kernel, later: Kernel, sizes: Sizes) -> Kernel:
    """Sizes that come a second time may well go on coming, and then a plan is quicker."""
    kernels = [later, first]
    return lambda *operands: (kernels.pop() if len(kernels) > 1 else later)(*operands)


def _filled(dtype: dtypes.DType, shape: Shape) -> Function:
    return lambda value: np.full(shape, value, dtype.numpy)


def _counted(dtype: dtypes.DType, size: int) -> Function:
    return lambda: np.arange(size, dtype=dtype.numpy)


def _rearranging(op: Any, axes: Any, queued: Resizable, sizes: Sizes) -> Kernel:
    """A reshape or a transpose. NumPy makes the view of a value that it holds."""
    record: Callable[..., Any] | None = None

    def run(x: LazyBuffer) -> Any:
        nonlocal record
        if type(x) is ArrayBuffer and x.array.size:
            if axes is not None:
                return view_in(x, x.array.transpose(axes))
            try:
                return view_in(x, x.array.reshape(sizes[0], copy=False))
            except ValueError:
                pass
        record = record or queued(sizes)
        return record(x)

    return run
