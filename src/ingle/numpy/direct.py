"""Small work on `cpu`, done by NumPy itself on the arrays' blocks. See `blocks`.

Each function here wraps the usual one, and leaves to it whatever is large, queued, watched by a
transform or at fault.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ingle.core.host_data import QUIET_NUMPY
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import ACTIVE, DETOURS
from ingle.core.shapes import MAX_RANK
from ingle.core.signals import reraise_if_signalled
from ingle.core.small_work import LONGEST_DOT, MOST, is_a_small_product
from ingle.numpy.arrays import ndarray
from ingle.numpy.blocks import ALONE, BUSY, borrowed, opened
from ingle.numpy.defaults import NARROW

F = TypeVar("F", bound=Callable[..., Any])
Method = Callable[[Any, Any], Any]

INTEGERS = "?bBhHiIlLqQ"
REAL = INTEGERS + "fd"
ALL = REAL + "FD"
NUMBERS = frozenset([bool, int, float, complex, *(np.dtype(code).type for code in ALL)])
_OPTIONS = NUMBERS | {type(None), str, type, *(type(np.dtype(code)) for code in ALL)}
REFUSALS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError)
_new, _array, _dot, _quiet = object.__new__, np.ndarray, np.ndarray.dot, QUIET_NUMPY.copy


def result_of(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        found = _quiet().run(function, *args, **kwargs)
    except REFUSALS as error:
        reraise_if_signalled(error)
        return None
    if type(found) is not _array:
        if type(found) is tuple:  # Index arrays, which lie in one block.
            return tuple([result_of(_array.copy, (each,), {}) for each in found])
        return found if type(found) in NUMBERS else None
    if found.dtype.char not in ALL or found.ndim > MAX_RANK or not found.dtype.isnative:
        return None
    out = _new(ndarray)
    out._host, out._block = found, ALONE
    return out


def _picks_few(x: Any, key: Any) -> bool:
    if key.dtype.kind == "b" or not x.ndim:
        return x.size <= MOST
    return key.size * x.size <= MOST * len(x)


def get_item(usual: Method) -> Method:
    def method(self: Any, key: Any, /) -> Any:
        block = self._block
        if OBSERVERS or DETOURS:
            return usual(self, key)
        if not block.is_open or block is ALONE:  # noqa: SIM102
            if type(self) is not ndarray or (block := opened(self)) is None:
                return usual(self, key)
        host, own = self._host, key
        if type(key) is ndarray:
            own = key._host if key._block.is_open else borrowed(key)
            if own is None or not _picks_few(host, own):
                return usual(self, key)
        try:
            found = host[own]
        except REFUSALS as error:
            reraise_if_signalled(error)
            return usual(self, key)
        if type(found) is not _array:
            return found
        if not block.is_open or found.ndim > MAX_RANK:  # Reading the key may have closed it.
            return usual(self, key)
        out = _new(ndarray)
        out._host = found
        if found.base is block.owner:
            out._block = block
            out._parent = host
            out._key = key
        else:
            out._block = ALONE
        return out

    return method


def set_item(usual: Callable[[Any, Any, Any], None]) -> Callable[[Any, Any, Any], None]:
    """A write needs an empty queue, since an earlier op that fails must cancel it."""

    def method(self: Any, key: Any, value: Any, /) -> None:
        if OBSERVERS or DETOURS or BUSY[1] or not (self._block.is_open or opened(self)):
            return usual(self, key, value)
        block, source, own = self._block, value, key
        if type(value) is ndarray:
            is_a_view = value._block is block and getattr(value, "_parent", None) is self._host
            if is_a_view and value._key is key:
                return None  # The last step of `a[key] += b`, whose view has done the write.
            source = value._host if value._block.is_open else borrowed(value)
            if source is None or source.size > MOST or source.dtype != self._host.dtype:
                return usual(self, key, value)
            if value is self or value._block is block is not ALONE:
                source = source.copy()  # NumPy gets `a[::2] = a[1:5]` wrong.
        elif type(value) not in NUMBERS:
            return usual(self, key, value)
        if type(key) is ndarray:
            own = key._host if key._block.is_open and key._block is not block else borrowed(key)
            if own is None or own.size > MOST:
                return usual(self, key, value)
        try:
            self._host[own] = source
        except REFUSALS as error:
            reraise_if_signalled(error)
        else:
            if block.is_open:  # Or else another thread may have copied the old value.
                return None
        return usual(self, key, value)

    return method


def product(own: Any, most_axes: int, usual: Method) -> Method:
    """For `matmul` or `dot`, whose second operand has the same meaning up to `most_axes`."""

    def method(a: Any, b: Any, /) -> Any:
        if OBSERVERS or DETOURS or ACTIVE or NARROW or BUSY[0] or BUSY[2] or type(b) is not ndarray:
            return usual(a, b)
        x = a._host if a._block.is_open else borrowed(a)
        y = b._host if b._block.is_open else borrowed(b)
        if x is None or y is None:
            return usual(a, b)
        if x.ndim == 1 == y.ndim and x.size <= LONGEST_DOT:
            function: Any = _dot  # It starts sooner.
        elif x.size * y.size <= LONGEST_DOT or (y.ndim <= most_axes and is_a_small_product(x, y)):
            function = own
        else:
            return usual(a, b)
        try:
            found = _quiet().run(function, x, y)
        except REFUSALS as error:
            reraise_if_signalled(error)
            return usual(a, b)
        if type(found) is not _array:
            return found
        out = _new(ndarray)
        out._host = found
        out._block = ALONE
        return out

    return method


def _is_an_option(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return _OPTIONS.issuperset(map(type, value))
    return type(value) in _OPTIONS and value is not float and value is not int


def are_options(args: Any, kwargs: Any) -> bool:
    if args and not all(map(_is_an_option, args)):
        return False
    return not kwargs or all(map(_is_an_option, kwargs.values()))


def small_values(a: Any) -> Any:
    if type(a) is not ndarray:
        return None
    x = a._host if a._block.is_open else borrowed(a)
    return x if x is not None and 0 < x.size <= MOST else None


def directly(function: Any, joins: bool = False) -> Callable[[F], F]:
    """For a function of one array, or of several if it `joins`, whose result is new."""

    def wrap(usual: Any) -> Any:
        @functools.wraps(usual)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not args or OBSERVERS or DETOURS or ACTIVE or NARROW or BUSY[0] or BUSY[2]:
                return usual(*args, **kwargs)
            first, rest = args[0], args[1:]
            if not joins:
                x = small_values(first)
            elif type(first) is tuple or type(first) is list:
                x = [*map(small_values, first)]
                x = x if x and all(each is not None for each in x) else None
            else:
                x = None
            if x is not None and (not (rest or kwargs) or are_options(rest, kwargs)):  # noqa: SIM102
                if (found := result_of(function, (x, *rest), kwargs)) is not None:
                    return found
            return usual(*args, **kwargs)

        return wrapper

    return wrap


def viewing(function: Any) -> Callable[[F], F]:
    """For a function that gives a view of one array, wherever it can."""

    def wrap(usual: Any) -> Any:
        @functools.wraps(usual)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not args or OBSERVERS or DETOURS or type(a := args[0]) is not ndarray:
                return usual(*args, **kwargs)
            rest = args[1:]
            if 0 < a.size <= MOST and are_options(rest, kwargs) and (block := opened(a)):
                found = result_of(function, (a._host, *rest), kwargs)
                if type(found) is ndarray and found._host is not a._host:
                    found._block = block if found._host.base is block.owner else ALONE
                    return found
            return usual(*args, **kwargs)

        return wrapper

    return wrap


def transposing(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`viewing` for `a.T`, which loops ask for often."""

    def function(a: Any) -> Any:
        block = a._block
        if not block.is_open or block is ALONE or OBSERVERS or DETOURS or not a._host.size:
            return usual(a)
        out = _new(ndarray)
        out._host = a._host.T
        out._block = block
        return out

    return function
