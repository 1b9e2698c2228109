"""What objects that are written in C hold: containers, arrays, caches and wrappers."""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import itertools
import operator
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

import numpy as np

from ingle.transforms.jit.guards import Test
from ingle.transforms.jit.objects import ABSENT, CACHED_FUNCTION, check_pure, name_of
from ingle.transforms.jit.report import UnrepeatableError

MAX_ITEMS = 100_000
MAX_ARRAY_BYTES = 16 << 20
"""Past either of these, checking the state would cost more than a replay saves."""

_WRAPPERS = (
    *(staticmethod, classmethod, property, slice, operator.itemgetter, types.MappingProxyType),
    *map(type, ({}.keys(), {}.values(), {}.items())),
)
"""Immutable, and stand for what they refer to."""


class Guarding(Protocol):
    items: int

    def guard(
        self, test: Test, subject: str, read: Callable[..., Any], owner: Any, *rest: Hashable
    ) -> Any: ...


def contents(state: Guarding, value: Any, base: type) -> Iterator[Any]:
    """Guard what `value` holds as an instance of `base`, and yield the objects among that."""
    subject = f"a {name_of(value)}"
    if base in (list, set, collections.deque) or issubclass(base, dict):
        state.items += state.guard("equal", subject, base.__len__, value)
        if state.items > MAX_ITEMS:
            raise UnrepeatableError(f"uses containers of more than {MAX_ITEMS:,} items")
        read = _keys_and_values if issubclass(base, dict) else base.__iter__
        yield from state.guard("items", subject, read, value)
        if base is collections.defaultdict:
            yield state.guard("same", subject, getattr, value, "default_factory", ABSENT)
    elif issubclass(base, tuple | frozenset):
        yield from base.__iter__(value)
    elif type(value) in (np.ndarray, bytearray, memoryview, array.array):
        view = np.asarray(value)
        if view.dtype.hasobject or view.nbytes > MAX_ARRAY_BYTES:
            raise UnrepeatableError("reads a host array that is too large to check on each call")
        state.guard("equal", subject, _bytes_of, value)
    elif issubclass(base, _WRAPPERS):
        yield from gc.get_referents(value)
    elif base is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif base is weakref.ref:
        yield state.guard("same", "what a weak reference refers to", weakref.ref.__call__, value)
    elif base is contextvars.ContextVar:
        yield state.guard("same", f"the context variable {value.name}", _current, value)
    elif base is CACHED_FUNCTION:
        state.guard("equal", "a function's cache", _ids_held, value)
        yield from gc.get_referents(value)
    elif base in (np.ufunc, type(np.concatenate)):
        check_pure(getattr(value, "__module__", "numpy"), value.__name__)
    elif not _is_immutable(base):
        raise UnrepeatableError(f"uses a {name_of(value)}, whose state can't be checked")


def _is_immutable(base: type) -> bool:
    values = (int, float, complex, str, bytes, types.GenericAlias, types.UnionType, types.CodeType)
    return issubclass(base, values) or base.__module__ in ("typing", "_typing")


def _current(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return ABSENT


def _keys_and_values(mapping: dict[Any, Any]) -> Iterator[Any]:
    base = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    return itertools.chain.from_iterable(base.items(mapping))


def _bytes_of(buffer: Any) -> tuple[Any, ...]:
    view = np.asarray(buffer)
    return view.dtype, view.shape, view.tobytes()


def _ids_held(cache: Any) -> set[int]:
    return set(map(id, gc.get_referents(cache)))
