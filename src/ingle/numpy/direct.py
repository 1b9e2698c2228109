"""Small work on `cpu`, done by NumPy itself on the arrays' blocks. See `blocks`.

Each function here wraps the usual one, and leaves to it whatever is large, queued, watched by a
transform or at fault. An elementwise function is only taken where its bits are a kernel's.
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
from ingle.core.small_work import MOST, broadcast_size, complex_product, is_a_small_product
from ingle.numpy.arrays import ndarray
from ingle.numpy.blocks import ALONE, BUSY, borrowed, on_a_copy, opened
from ingle.numpy.defaults import NARROW

F = TypeVar("F", bound=Callable[..., Any])
Method = Callable[[Any, Any], Any]

_INTEGERS = "?bBhHiIlLqQ"
_REAL = _INTEGERS + "fd"
_ALL = _REAL + "FD"
_EXACT = {
    _ALL: "add subtract negative positive equal not_equal",
    _REAL: """multiply divide sqrt absolute square less less_equal greater greater_equal
        logical_and logical_or logical_xor logical_not isnan isinf isfinite""",
    _INTEGERS: """floor_divide remainder minimum maximum bitwise_and bitwise_or bitwise_xor invert
        left_shift right_shift""",
}
EXACT = {getattr(np, name): codes for codes, names in _EXACT.items() for name in names.split()}
"""For each ufunc, the dtypes in which IEEE 754 or integer arithmetic fixes its result."""

NUMBERS = frozenset([bool, int, float, complex, *(np.dtype(code).type for code in _ALL)])
_OPTIONS = NUMBERS | {type(None), str, type, *(type(np.dtype(code)) for code in _ALL)}
_REFUSALS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError)
_new, _array, _as_array, _quiet = object.__new__, np.ndarray, np.asarray, QUIET_NUMPY.copy


def computed(function: Any, codes: str, x: Any, y: Any) -> Any:
    """A ufunc of two arrays or numbers, or `None`."""
    if OBSERVERS or DETOURS or NARROW or BUSY[0]:
        return None
    if type(x) is not ndarray:
        if type(x) not in NUMBERS or type(y) is not ndarray:
            return None
        y = y._host if y._block.is_open else borrowed(y)
        if y is None or y.size > MOST:
            return None
    elif (x := x._host if x._block.is_open else borrowed(x)) is None:
        return None
    elif type(y) is not ndarray:
        if type(y) not in NUMBERS or x.size > MOST:
            return None
    elif (y := y._host if y._block.is_open else borrowed(y)) is None or (
        x.size * y.size > MOST < broadcast_size(x.shape, y.shape)
    ):
        return None
    try:
        found = _quiet().run(function, x, y)
    except _REFUSALS as error:
        reraise_if_signalled(error)
        return None
    if codes is not _ALL and found.dtype.char not in codes:
        if function is not np.multiply or found.dtype.char not in "FD" or not found.ndim:
            return None
        found = _quiet().run(complex_product, _as_array(x, found.dtype), _as_array(y, found.dtype))
    if type(found) is not _array:
        return found
    out = _new(ndarray)
    out._host, out._block = found, ALONE
    return out


def operator(function: Any, usual: Method, is_reflected: bool = False) -> Method:
    codes = EXACT.get(function, "")

    def forward(self: Any, other: Any, /) -> Any:
        if (found := computed(function, codes, self, other)) is not None:
            return found
        return usual(on_a_copy(self), on_a_copy(other))

    def reflected(self: Any, other: Any, /) -> Any:
        if (found := computed(function, codes, other, self)) is not None:
            return found
        return usual(on_a_copy(self), other)

    def power(self: Any, other: Any, /) -> Any:
        if type(other) is int and other == 2 and not is_reflected and self.dtype.kind != "b":
            return self * self
        return usual(on_a_copy(self), on_a_copy(other))

    def inexact(self: Any, other: Any, /) -> Any:
        return usual(on_a_copy(self), on_a_copy(other))

    if function is np.matmul:
        return usual if is_reflected else product(np.matmul)(usual)
    if not codes:
        return power if function is np.power else inexact
    return reflected if is_reflected else forward


def call(function: Any, given: tuple[Any, ...]) -> Any:
    """A ufunc's result, or `None`."""
    if (codes := EXACT.get(function)) is None:
        return None
    if len(given) == 2:
        return computed(function, codes, *given)
    if OBSERVERS or DETOURS or NARROW or BUSY[0] or type(x := given[0]) is not ndarray:
        return None
    x = x._host if x._block.is_open else borrowed(x)
    if x is None or x.size > MOST or x.dtype.char not in codes:
        return None
    return result_of(function, (x,), {})


def result_of(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        found = _quiet().run(function, *args, **kwargs)
    except _REFUSALS as error:
        reraise_if_signalled(error)
        return None
    if type(found) is not _array:
        return found if type(found) in NUMBERS else None
    if found.dtype.char not in _ALL or found.ndim > MAX_RANK or not found.dtype.isnative:
        return None
    out = _new(ndarray)
    out._host, out._block = found, ALONE
    return out


def call_into(function: Any, given: tuple[Any, ...], out: Any) -> bool:
    """Whether a ufunc's result has been put in `out`."""
    if type(out) is not ndarray or BUSY[1] or type(found := call(function, given)) is not ndarray:
        return False
    if (found.shape, found.dtype) != (out.shape, out.dtype) or not opened(out):
        return False
    out._host[...] = found._host
    return True


def in_place(function: Any, usual: Method) -> Method:
    codes = EXACT.get(function, "")

    def method(self: Any, other: Any, /) -> Any:
        if OBSERVERS or DETOURS or NARROW or BUSY[0] or BUSY[1]:
            return usual(self, other)
        y = other
        if type(other) is ndarray:
            y = other._host if other._block.is_open else borrowed(other)
        elif type(other) not in NUMBERS:
            y = None
        if y is not None and (self._block.is_open or (self.size <= MOST and opened(self))):
            x = self._host
            if x.size <= MOST and x.dtype.char in codes:
                try:
                    _quiet().run(function, x, y, x)
                    return self
                except _REFUSALS as error:
                    reraise_if_signalled(error)
        return usual(self, other)

    return method if codes else usual


def is_quick_to_select(size: int, dtype: np.dtype[Any]) -> bool:
    """NumPy needs several passes for a kernel's complex bits, so there fusing pays sooner."""
    return size <= (MOST >> 4 if dtype.kind == "c" else MOST)


def _picks_few(x: Any, key: Any) -> bool:
    if key.dtype.kind == "b" or not x.ndim:
        return is_quick_to_select(x.size, x.dtype)
    return key.size * x.size <= MOST * len(x)


def get_item(usual: Method) -> Method:
    def method(self: Any, key: Any, /) -> Any:
        block = self._block
        if OBSERVERS or DETOURS or type(self) is not ndarray:
            return usual(self, key)
        if (not block.is_open or block is ALONE) and (block := opened(self)) is None:
            return usual(self, key)
        host, own = self._host, key
        if type(key) is ndarray:
            own = key._host if key._block.is_open else borrowed(key)
            if own is None or not _picks_few(host, own):
                return usual(self, key)
        try:
            found = host[own]
        except _REFUSALS as error:
            reraise_if_signalled(error)
            return usual(self, key)
        if type(found) is not _array:
            return found
        if not block.is_open or found.ndim > MAX_RANK:  # Reading the key may have closed it.
            return usual(self, key)
        out = _new(ndarray)
        out._host, out._block = found, block if found.base is block.owner else ALONE
        return out

    return method


def set_item(usual: Callable[[Any, Any, Any], None]) -> Callable[[Any, Any, Any], None]:
    """A write needs an empty queue, since an earlier op that fails must cancel it."""

    def method(self: Any, key: Any, value: Any, /) -> None:
        if OBSERVERS or DETOURS or BUSY[1] or not (self._block.is_open or opened(self)):
            return usual(self, key, value)
        block, source, own = self._block, value, key
        if type(value) is ndarray:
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
        except _REFUSALS as error:
            reraise_if_signalled(error)
        else:
            if block.is_open:  # Or else another thread may have copied the old value.
                return None
        return usual(self, key, value)

    return method


def product(function: Any) -> Callable[[F], F]:
    """For `matmul`, and for `dot` where that is the same."""

    def wrap(usual: Any) -> Any:
        @functools.wraps(usual)
        def method(a: Any, b: Any, *rest: Any, **options: Any) -> Any:
            is_usual = OBSERVERS or DETOURS or ACTIVE or NARROW or BUSY[0] or BUSY[2]
            if not (is_usual or rest or options) and type(a) is type(b) is ndarray:
                x = a._host if a._block.is_open else borrowed(a)
                y = b._host if b._block.is_open else borrowed(b)
                if x is not None and y is not None and y.ndim <= 2 + (function is np.matmul):
                    fits = is_a_small_product(x, y)
                    if fits and (found := result_of(function, (x, y), {})) is not None:
                        return found
            return usual(a, b, *rest, **options)

        return method

    return wrap


def _is_an_option(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return _OPTIONS.issuperset(map(type, value))
    return type(value) in _OPTIONS and value is not float and value is not int


def _are_options(args: Any, kwargs: Any) -> bool:
    if args and not all(map(_is_an_option, args)):
        return False
    return not kwargs or all(map(_is_an_option, kwargs.values()))


def small_values(a: Any) -> Any:
    if type(a) is not ndarray:
        return None
    x = a._host if a._block.is_open else borrowed(a)
    return x if x is not None and 0 < x.size <= MOST else None


def directly(function: Any, joins: bool = False) -> Callable[[F], F]:
    """For a function of one array, or of several if it `joins`, with a new and no larger result."""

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
            if x is not None and _are_options(rest, kwargs):  # noqa: SIM102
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
            if 0 < a.size <= MOST and _are_options(rest, kwargs) and (block := opened(a)):
                found = result_of(function, (a._host, *rest), kwargs)
                if type(found) is ndarray and found._host is not a._host:
                    found._block = block if found._host.base is block.owner else ALONE
                    return found
            return usual(*args, **kwargs)

        return wrapper

    return wrap
