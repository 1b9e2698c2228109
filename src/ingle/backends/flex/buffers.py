"""A pool for big results: faulting in new pages would cost more than the arithmetic."""

from __future__ import annotations

import functools
from typing import cast

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.ownership import other_holders
from ingle.core.signals import Finalized
from ingle.core.tensor_data import aligned_bytes
from ingle.ir.op import Spec

SMALLEST_KEPT = 1 << 20
_MOST_KEPT = 1 << 28


class Buffers:
    """It takes no lock: a finalizer may return a buffer in any thread, and at any point."""

    def __init__(self) -> None:
        self._slots: dict[int, tuple[int, list[Array]]] = {}
        """For each recent buffer, its size and a list that holds it only while it is free."""

    @property
    def spare_bytes(self) -> int:
        return sum(size for size, slot in self._slots.copy().values() if slot)

    def empty(self, spec: Spec) -> Array:
        """A row-major array, on memory that nothing else can reach."""
        buffer, slot = self._take(spec.nbytes), list[Array]()
        self._slots[id(slot)] = buffer.size, slot
        room = _MOST_KEPT
        for key, (size, _) in reversed(self._slots.copy().items()):
            if size > room:
                self._slots.pop(key, None)
            else:
                room -= size
        return np.asarray(_PooledBase(buffer, spec, slot))

    def _take(self, nbytes: int) -> Array:
        for key, (size, slot) in self._slots.copy().items():
            if slot and size == nbytes and self._slots.pop(key, None) is not None:
                return slot[0]
        self.release()  # Or buffers of sizes that are no longer used would add to the peak.
        return aligned_bytes(nbytes)

    def release(self) -> None:
        for key, (_, slot) in self._slots.copy().items():
            if slot:
                self._slots.pop(key, None)


class _PooledBase(Finalized):
    """An array's `base`, which frees the buffer when it dies. It outlives every view."""

    __slots__ = ("__array_interface__",)

    def __init__(self, buffer: Array, spec: Spec, slot: list[Array]) -> None:
        self.__del__ = functools.partial(slot.append, buffer)
        layout = {"shape": spec.shape, "typestr": spec.dtype.numpy.str}
        self.__array_interface__ = {"version": 3, "data": (buffer.ctypes.data, False)} | layout


def owns_its_memory(x: Array) -> bool:
    """Every view holds its base, so a base with no other holder is seen by `x` alone."""
    if x.base is None:
        return bool(x.flags.writeable)
    if other_holders(x, "base") or not x.flags.carray:
        return False
    return isinstance(cast(object, x.base), _PooledBase) or (
        type(x.base) is type(x) and owns_its_memory(x.base)
    )
