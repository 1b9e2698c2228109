"""The cpu's values as NumPy arrays, and NumPy's arrays as its values."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from ingle.compiler.layout import Layout, dense
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.ownership import other_holders
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Allocation, Storage
from ingle.runtimes.blocks import RawBlock

_ADDRESS_SPACE: Any = ctypes.c_char * (1 << 62)


class ArrayBuffer(LazyBuffer):
    """A value that NumPy has computed or sliced. Few reach a kernel, so the rest is found lazily.

    A view has the `base` that it lies in: a storage, or a buffer whose array owns its memory.
    """

    array: Array
    segment, slot, pending_checks = None, 0, ()

    def __init__(self, array: Array, base: ArrayBuffer | Storage | None = None) -> None:
        self.array, self.base = array, base

    @functools.cached_property
    def storage(self) -> Storage:  # type: ignore[override]
        address = self.array.ctypes.data
        if self.base is None:
            return Storage(RawBlock(address, self.array), 0, None)
        whole = self.base.storage if isinstance(self.base, ArrayBuffer) else self.base
        return whole.window(address - whole.address)

    @functools.cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        array, dtype = self.array, dtypes.as_dtype(self.array.dtype)
        if self.base is None and array.flags.c_contiguous:
            return dense(array.shape, dtype)
        strides = tuple([stride // dtype.itemsize for stride in array.strides])
        return Layout(array.shape, strides, dtype, False, True)


def array_of(value: LazyBuffer) -> Array | None:
    """An array on a value's memory, if it is computed and sound. It doesn't keep that alive."""
    if value.array is None and value.storage is not None:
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
    return value.array  # type: ignore[no-any-return]


def view_in(value: LazyBuffer, array: Array) -> ArrayBuffer:
    """A value for part of another's array, which keeps that one's memory alive."""
    return ArrayBuffer(
        array, (value.base or value) if type(value) is ArrayBuffer else value.storage
    )


def owns_its_memory(value: LazyBuffer) -> bool:
    """Whether no view, queued op or other library sees a value that has only one holder."""
    if type(value) is ArrayBuffer:
        is_held = "storage" in vars(value) and other_holders(value, "storage")
        return value.base is None and not is_held
    is_whole = type(value.storage) is Allocation and value.layout.is_contiguous
    return is_whole and not other_holders(value, "storage")
