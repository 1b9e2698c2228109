"""Which arrays share their elements, and which can be written."""

from __future__ import annotations

from typing import Any

import ingle
from ingle.core.boxes import unboxed
from ingle.core.errors import ArgumentError, UnknownNameError
from ingle.numpy.arrays import ndarray, wrap
from ingle.tensor import views
from ingle.tensor.layout_ops import positions_of
from ingle.tensor.placement import snapshot
from ingle.tensor.recording import resolve
from ingle.tensor.tensor import Tensor
from ingle.tensor.windows import BROADCAST, Step, Window, may_overlap, whole

__all__ = ["may_share_memory", "shares_memory"]


def read_only(x: Tensor) -> ndarray:
    """For a copy that stands in for one of NumPy's views: a write to it would be lost."""
    return wrap(views.link(snapshot(x), snapshot(x), Step(BROADCAST, x.shape)))


def _window(x: Tensor) -> Window:
    views.settled(x := views.refresh(resolve(x)))
    return views.window_of(x)


def _windows_on_one_base(a: Any, b: Any) -> tuple[Tensor, Window, Window] | None:
    x, y = unboxed(a), unboxed(b)
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        return None
    first, second = _window(x), _window(y)
    return (resolve(x), first, second) if views.shares_base(resolve(x), resolve(y)) else None


def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    found = _windows_on_one_base(a, b)
    return found is not None and may_overlap(found[0]._views.shape, *found[1:])


def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if not may_share_memory(a, b) or (found := _windows_on_one_base(a, b)) is None:
        return False
    x, first, second = found
    if {first.part, second.part} == {0, 1}:
        return False
    return bool(ingle.isin(positions_of(first, x), positions_of(second, x)).any())


def base(a: ndarray) -> ndarray | None:
    """An array on the tensor that `a` is a view of, while something else holds that."""
    found = views.base_of(x := resolve(a._tensor))
    return None if found is x else wrap(found)


class Flags:
    """`a.flags`. Contiguity is that which the array would have in NumPy, with a row-major base."""

    aligned = True

    def __init__(self, array: ndarray) -> None:
        self._array = array

    def _is_contiguous(self, step: int) -> bool:
        window = _window(self._array._tensor)
        is_dense = window.strides[::step] == whole(window.shape[::step]).strides
        return not window.size or (is_dense and window.part is None)

    @property
    def c_contiguous(self) -> bool:
        return self._is_contiguous(1)

    @property
    def f_contiguous(self) -> bool:
        return self._is_contiguous(-1)

    contiguous = c_contiguous

    @property
    def owndata(self) -> bool:
        return base(self._array) is None

    @property
    def writeable(self) -> bool:
        return not _window(self._array._tensor).is_read_only

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        if allowed and not self.writeable:
            raise ArgumentError("a read-only array can't be made writeable; use copy()")
        if not allowed:
            x = self._array._tensor
            self._array._tensor = views.link(snapshot(x), x, Step(BROADCAST, x.shape))

    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}
        if not hasattr(self, attribute := short.get(name, name.lower())):
            raise UnknownNameError(f"an array has no flag {name!r}")
        return getattr(self, attribute)


def set_flags(a: ndarray, write: bool | None = None) -> None:
    if write is not None:
        Flags(a).writeable = write
