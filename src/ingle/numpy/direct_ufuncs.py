"""`direct` for ufuncs and operators. A loop over short slices spends its time here, so each takes
one Python call, which leaves to `usual` whatever it declines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core.host_data import QUIET_NUMPY
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.signals import reraise_if_signalled
from ingle.core.small_work import MOST, broadcast_size
from ingle.numpy.arrays import ndarray
from ingle.numpy.blocks import ALONE, BUSY, borrowed, opened
from ingle.numpy.direct import REFUSALS
from ingle.numpy.direct_loops import Loops

Method = Callable[[Any, Any], Any]

_new, _array, _quiet = object.__new__, np.ndarray, QUIET_NUMPY.copy


def declined(*given: Any) -> None:
    """The `usual` of a caller that goes on by itself."""


def unary(loops: Loops, usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    table = loops.forward

    def method(self: Any, /) -> Any:
        if OBSERVERS or DETOURS or BUSY[0]:
            return usual(self)
        x = self._host if self._block.is_open else borrowed(self)
        if x is None or x.size > MOST:
            return usual(self)
        try:
            function = table[x.dtype]
        except KeyError:
            function = loops.of_one(x.dtype)
        if function is None:
            return usual(self)
        if type(found := _quiet().run(function, x)) is not _array:
            return found
        out = _new(ndarray)
        out._host = found
        out._block = ALONE
        return out

    return method


def binary(loops: Loops, usual: Method, is_reflected: bool = False) -> Method:
    table = loops.reflected if is_reflected else loops.forward

    def method(self: Any, other: Any, /) -> Any:
        if OBSERVERS or DETOURS or BUSY[0]:
            return usual(self, other)
        x = self._host if self._block.is_open else borrowed(self)
        if x is None:
            return usual(self, other)
        kind: Any = type(other)
        if kind is ndarray:
            y = other._host if other._block.is_open else borrowed(other)
            if y is None or (x.size * y.size > MOST and _is_large(x, y)):
                return usual(self, other)
            kind = y.dtype
        elif x.size <= MOST:
            y = other
        else:
            return usual(self, other)
        try:
            function = table[x.dtype][kind]
        except KeyError:
            function = loops.of_two(x.dtype, kind, is_reflected)
        if function is None:
            return usual(self, other)
        try:
            found = _quiet().run(function, y, x) if is_reflected else _quiet().run(function, x, y)
        except REFUSALS as error:
            reraise_if_signalled(error)
            found = None
        if type(found) is not _array:
            return usual(self, other) if found is None else found
        out = _new(ndarray)
        out._host = found
        out._block = ALONE
        return out

    return method


def _is_large(x: Any, y: Any) -> bool:
    return bool((x.size if x.shape == y.shape else broadcast_size(x.shape, y.shape)) > MOST)


def stored(found: Any, out: Any) -> bool:
    """Whether a direct result has been put in `out`."""
    if type(found) is not ndarray or type(out) is not ndarray or BUSY[1]:
        return False
    if (found.shape, found.dtype) != (out.shape, out.dtype) or not opened(out):
        return False
    out._host[...] = found._host
    return True


def in_place(loops: Loops, usual: Method) -> Method:
    """A write needs an empty queue, since an earlier op that fails must cancel it."""
    table, own, compute = loops.forward, loops.function, binary(loops, declined)

    def method(self: Any, other: Any, /) -> Any:
        if OBSERVERS or DETOURS or BUSY[0] or BUSY[1]:
            return usual(self, other)
        kind: Any = type(y := other)
        if kind is ndarray:
            y = other._host if other._block.is_open else borrowed(other)
            if y is None:
                return usual(self, other)
            kind = y.dtype
        if not (self._block.is_open or (self.size <= MOST and opened(self))):
            return usual(self, other)
        x = self._host
        try:
            function = table[x.dtype][kind]
        except KeyError:
            function = loops.of_two(x.dtype, kind, False)
        if function is not own or x.size > MOST:
            return self if stored(compute(self, other), self) else usual(self, other)
        try:
            _quiet().run(function, x, y, x)
            return self
        except REFUSALS as error:
            reraise_if_signalled(error)
        return usual(self, other)

    return method
