"""Memory for big results, kept once they are freed: new pages cost more than the arithmetic."""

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
    """Takes no lock, since a buffer may come back in any thread and inside any allocation."""

    def __init__(self) -> None:
        self._shelves: dict[int, tuple[int, list[Array]]] = {}
        """For the buffers that were taken last, the size and a list that each comes back to."""

    @property
    def spare_bytes(self) -> int:
        return sum(size for size, shelf in self._shelves.copy().values() if shelf)

    def empty(self, spec: Spec) -> Array:
        """A row-major array, on memory that nothing else can reach."""
        buffer, shelf = self._take(spec.nbytes), list[Array]()
        self._shelves[id(shelf)] = buffer.size, shelf
        room = _MOST_KEPT
        for key, (size, _) in reversed(self._shelves.copy().items()):
            if size > room:
                self._shelves.pop(key, None)
            else:
                room -= size
        return np.asarray(_Lease(buffer, spec, shelf))

    def _take(self, nbytes: int) -> Array:
        for key, (size, shelf) in self._shelves.copy().items():
            if shelf and size == nbytes and self._shelves.pop(key, None) is not None:
                return shelf[0]
        self.release()  # So that the sizes that a program has left behind don't add to its peak.
        return aligned_bytes(nbytes)

    def release(self) -> None:
        for key, (_, shelf) in self._shelves.copy().items():
            if shelf:
                self._shelves.pop(key, None)


class _Lease(Finalized):
    """The base of an array on a buffer. Every view holds it, so it is the last of them to go."""

    __slots__ = ("__array_interface__",)

    def __init__(self, buffer: Array, spec: Spec, shelf: list[Array]) -> None:
        self.__del__ = functools.partial(shelf.append, buffer)
        layout = {"shape": spec.shape, "typestr": spec.dtype.numpy.str}
        self.__array_interface__ = {"version": 3, "data": (buffer.ctypes.data, False)} | layout


def owns_its_memory(x: Array) -> bool:
    """Every view holds its base, so a base with no other holder is seen by `x` alone."""
    if x.base is None:
        return bool(x.flags.writeable)
    if other_holders(x, "base") or not x.flags.carray:
        return False
    return isinstance(cast(object, x.base), _Lease) or (
        type(x.base) is type(x) and owns_its_memory(x.base)
    )
