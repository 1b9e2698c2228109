"""Memory for big results, kept once they are freed: new pages cost more than the arithmetic."""

from __future__ import annotations

import sys
from typing import cast

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.tensor_data import aligned_bytes
from ingle.ir.op import Spec

SMALLEST_KEPT = 1 << 20
_MOST_KEPT = 1 << 28


class Buffers:
    """Takes no lock, since a buffer may come back in any thread and inside any allocation."""

    def __init__(self) -> None:
        self._spare: dict[int, Array] = {}

    @property
    def spare_bytes(self) -> int:
        return sum(buffer.size for buffer in self._spare.copy().values())

    def empty(self, spec: Spec) -> Array:
        """A row-major array, on memory that nothing else can reach."""
        return np.asarray(_Lease(self, self._take(spec.nbytes), spec))

    def _take(self, nbytes: int) -> Array:
        for key, buffer in self._spare.copy().items():
            if buffer.size == nbytes and self._spare.pop(key, None) is not None:
                return buffer
        self.release()  # So that the sizes that a program has left behind don't add to its peak.
        return aligned_bytes(nbytes)

    def keep(self, buffer: Array) -> None:
        if self.spare_bytes + buffer.size <= _MOST_KEPT:
            self._spare[id(buffer)] = buffer

    def release(self) -> None:
        self._spare.clear()


class _Lease:
    """The base of an array on a buffer. Every view holds it, so it is the last of them to go."""

    __slots__ = ("__array_interface__", "_buffer", "_buffers")

    def __init__(self, buffers: Buffers, buffer: Array, spec: Spec) -> None:
        self._buffers, self._buffer = buffers, buffer
        layout = {"shape": spec.shape, "typestr": spec.dtype.numpy.str}
        self.__array_interface__ = {"version": 3, "data": (buffer.ctypes.data, False)} | layout

    def __del__(self) -> None:
        self._buffers.keep(self._buffer)


def owns_its_memory(x: Array) -> bool:
    """Every view holds its base, so a base with no other holder is seen by `x` alone."""
    if x.base is None:
        return bool(x.flags.writeable)
    if sys.getrefcount(x.base) > 2 or not x.flags.carray:  # Its reference, and the argument's.
        return False
    return isinstance(cast(object, x.base), _Lease) or (
        type(x.base) is type(x) and owns_its_memory(x.base)
    )
