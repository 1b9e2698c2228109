"""Keeps what a signal handler raises, such as Ctrl-C or a time-out, from being lost or harmful."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is slower: it returns enums.
import functools
import inspect
import itertools
import sys
import threading
import traceback
import weakref
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_SIGNALS = sorted(_signal.valid_signals())


class Finalized:
    """Calls its `__del__` attribute when it dies. Set that to a `partial` of a C function.

    Python discards what a finalizer raises, so one written in Python could swallow Ctrl-C.
    """

    __slots__ = ("__del__",)


class WeakValues(Generic[K, V]):
    """A table that forgets dead values. The keys must hash in C.

    `WeakValueDictionary` removes them in a Python callback, which could swallow Ctrl-C.
    """

    def __init__(self) -> None:
        self.references: dict[K, weakref.ref[V]] = {}

    def get(self, key: K) -> V | None:
        reference = self.references.get(key)
        return reference() if reference else None

    def put(self, key: K, value: V) -> None:
        self.references[key] = weakref.ref(value, functools.partial(self.references.pop, key))

    def setdefault(self, key: K, value: V) -> V:
        found = self.get(key)
        if found is None:
            self.put(key, found := value)
        return found

    def values(self) -> list[V]:
        return [each for ref in self.references.copy().values() if (each := ref()) is not None]


def reraise_if_signalled(error: BaseException) -> None:
    """For a broad `except`: an error from a signal handler isn't the fault of the work in hand."""
    # Skip the frame that caught it: a copy of its locals would form a cycle with the error.
    for frame, _ in itertools.islice(traceback.walk_tb(error.__traceback__), 1, None):
        # A handler is given the frame that it interrupts, which is also its caller.
        names, rest, _, values = inspect.getargvalues(frame)
        given = [*map(values.get, names), *(values.get(rest, ()) if rest else ())]
        if frame.f_back and any(each is frame.f_back for each in given):
            raise error


class HeldSignals:
    """Within its `with` block, the program's own handlers run only at `deliver`, or at the end."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            handled = map(callable, map(_signal.getsignal, _SIGNALS))
            try:
                for number in itertools.compress(_SIGNALS, handled):
                    self._handlers[number] = _signal.getsignal(number)
                    _signal.signal(number, self._note)
            except BaseException:
                self.__exit__()
                raise

    def _note(self, number: int, frame: Any) -> None:
        self.pending.append(number)

    def deliver(self) -> None:
        while self.pending:
            number = self.pending.pop(0)
            self._handlers[number](number, sys._getframe())

    def __exit__(self, *error: Any) -> None:
        list(itertools.starmap(_signal.signal, self._handlers.items()))
        self.deliver()
