"""The cpu's values as NumPy arrays, and NumPy's arrays as its values."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.complex import Pair, complex_array
from ingle.compiler.layout import Layout, dense
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.shapes import Shape
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Storage
from ingle.runtimes.blocks import RawBlock

_ADDRESS_SPACE: Any = ctypes.c_char * (1 << 62)
_MOST_JOINED = 1 << 20

TINY = 16 << 10
"""In bytes. Up to here, NumPy runs an op in about the time that queueing and launching it take."""


class ArrayBuffer(LazyBuffer):
    """A value that NumPy has computed or sliced. Few reach a kernel, so the rest is found lazily.

    A view has the `base` that it lies in: a storage, or a buffer whose array owns its memory.
    """

    __slots__ = ("__dict__", "base")
    array: Array
    segment, slot, pending_checks = None, 0, ()
    has_storage = False

    def __init__(self, array: Array, base: ArrayBuffer | Storage | None = None) -> None:
        self.array, self.base = array, base

    @functools.cached_property
    def storage(self) -> Storage:  # type: ignore[override]
        address, self.has_storage = self.array.ctypes.data, True
        if self.base is None:
            return Storage(RawBlock(address, self.array), 0, None)
        whole = self.base.storage if isinstance(self.base, ArrayBuffer) else self.base
        return whole.window(address - whole.address)

    def forget_storage(self) -> None:
        """A view's storage counts as a holder of its base's."""
        if self.has_storage:
            del self.storage, self.has_storage

    # Kernels take a complex value as a pair.
    @property
    def real(self) -> ArrayBuffer:
        return view_in(self, self.array.real)

    @property
    def imag(self) -> ArrayBuffer:
        return view_in(self, self.array.imag)

    @functools.cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        array, dtype = self.array, dtypes.as_dtype(self.array.dtype)
        if self.base is None and array.flags.c_contiguous:
            return dense(array.shape, dtype)
        strides = tuple([stride // dtype.itemsize for stride in array.strides])
        return Layout(array.shape, strides, dtype, False, True)


def array_of(value: Any) -> Array | None:
    """An array on a value's memory, if it is computed and sound. It doesn't keep that alive."""
    if value.array is not None:
        return value.array  # type: ignore[no-any-return]
    if not isinstance(value, LazyBuffer):
        return _complex_array(value) if type(value) is Pair else None
    if value.storage is not None:
        if not all(check.passed for check in value.pending_checks):
            return None
        layout, address = value.layout, value.storage.address
        dtype = layout.dtype.numpy
        if not layout.is_view or not layout.size:
            value.array = np.ndarray(layout.shape, dtype, _ADDRESS_SPACE.from_address(address))
        else:
            low, strides = layout.span[0], [each * dtype.itemsize for each in layout.strides]
            memory = _ADDRESS_SPACE.from_address(address + low)
            value.array = np.ndarray(layout.shape, dtype, memory, -low, strides)
    return value.array


def _complex_array(pair: Pair) -> Array | None:
    real, imag = map(array_of, pair)
    if real is None or imag is None or real.nbytes > _MOST_JOINED:
        return None
    return complex_array(real, imag)


def parts_of(value: Any) -> Sequence[LazyBuffer]:
    """The real values that a handle stands for in the queue."""
    return value if type(value) is Pair else (value,) if isinstance(value, LazyBuffer) else ()


def owner_of(value: Any) -> Any:
    """What keeps the memory of a value's array alive. A pair's array is a copy, and needs none."""
    if type(value) is ArrayBuffer:
        return value.base or value
    return None if type(value) is Pair else value.storage


def view_in(value: LazyBuffer, array: Array) -> ArrayBuffer:
    """A value for part of another's array."""
    return ArrayBuffer(array, owner_of(value))


def slices_of(starts: Shape, counts: Shape, steps: Shape) -> tuple[slice, ...]:
    """NumPy's key for a `slice` op whose steps are positive."""
    ranges = zip(starts, counts, steps, strict=True)
    return tuple([slice(start, start + count * step, step) for start, count, step in ranges])
