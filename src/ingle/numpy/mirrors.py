"""Host copies for loops over an array's elements, on devices where each read would wait."""

from __future__ import annotations

from typing import Any

from ingle.core.host_data import QUIET_NUMPY
from ingle.numpy.arrays import has_values, is_in_host_memory, ndarray
from ingle.tensor import views
from ingle.tensor.index_keys import INTEGERS
from ingle.tensor.recording import RECORDERS
from ingle.tensor.tensor import Tensor

_READS_IN_A_LOOP, _READS_TO_REPAY = 16, 8
_MOST_BYTES = 1 << 20


class Mirror:
    """A copy that soon goes out of date only costs a wait, so the next one takes more reads."""

    __slots__ = ("epoch", "handle", "reads", "reads_for_a_copy", "values")

    def __init__(self) -> None:
        self.values: Any = None
        self.handle: Any = None
        self.epoch: object = None
        self.reads, self.reads_for_a_copy = 0, _READS_IN_A_LOOP

    def is_current(self, x: Tensor) -> bool:
        return self.handle is x._handle and self.epoch == _epoch(x)

    def copy(self, x: Tensor) -> None:
        backend = x._type.family.backend
        if backend.shared and backend.allocation(views.base_of(x)._handle) in backend.shared:
            return
        handle, values = x._handle, x.numpy()
        self.epoch, self.reads, self.values, self.handle = _epoch(x), 0, values, handle

    def drop(self) -> None:
        if self.values is not None:
            has_paid = self.reads >= _READS_TO_REPAY
            self.reads_for_a_copy = _READS_IN_A_LOOP if has_paid else 4 * self.reads_for_a_copy
            self.reads, self.handle, self.values = 0, None, None


def _epoch(x: Tensor) -> object:
    """A failure may cancel a write that the copy has had, and an export lets others write."""
    backend = x._type.family.backend
    return backend.failures, backend.shared.additions


def _is_an_element(x: Tensor, key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    if len(parts) != len(x._type.shape) or not INTEGERS.issuperset(map(type, parts)):
        return False
    return not (x._type.tracked or RECORDERS) and has_values(x)


def mirrored(a: ndarray, key: Any) -> Any:
    """An element from the host's copy, once several have been read."""
    x = a._tensor
    if not _is_an_element(x, key) or x.nbytes > _MOST_BYTES or is_in_host_memory(x):
        return None
    if (mirror := getattr(a, "_mirror", None)) is None:
        mirror = a._mirror = Mirror()
    if not mirror.is_current(x):
        mirror.drop()
    mirror.reads += 1
    if mirror.values is None and mirror.reads >= mirror.reads_for_a_copy:
        mirror.copy(x)
    try:
        return None if (values := mirror.values) is None else values[key]
    except IndexError:
        return None


def written(a: ndarray, key: Any, value: Any) -> bool:
    """Whether `a[key] = value` has been done, as it is for an element of an array with a mirror."""
    x, mirror = a._tensor, getattr(a, "_mirror", None)
    if mirror is None or not _is_an_element(x, key) or x._type.family.backend.failures is None:
        return False
    with views.settled(x).lock:
        if type(value) not in (bool, int, float) or x.dtype.is_half or not mirror.is_current(x):
            mirror.drop()
        mirror.handle = None  # It would keep the write from being in place.
        x[key] = value
        if (values := mirror.values) is not None:
            QUIET_NUMPY.copy().run(values.__setitem__, key, value)
            mirror.handle = x._handle
        elif 4 * mirror.reads >= mirror.reads_for_a_copy and not x.requires_grad:
            mirror.copy(x)  # Between statements, the loop holds no element that is on the device.
    return True
