"""How Ingle's own code tells `jit` about the Python state that it uses.

`jit` reads a program's bytecode to learn what it depends on, but doesn't look into the library.
Outside a jitted function, each of these costs one look at an empty dict.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Observer:
    """Follows one thread through a jitted function. The functions below describe its methods."""

    pauses = 0
    """How many `unwatched` functions are running."""

    def afresh(self, source: Callable[[], Any], advances: tuple[object, str] | None) -> Any:
        return source()

    def observed(self, source: Callable[[], Any], what: str) -> Any:
        return source()

    def inspected(self, owner: object, matters: Callable[[Any], bool] | None) -> None:
        pass

    def calls(self, function: Callable[..., Any]) -> None:
        pass

    def unrepeatable(self, what: str) -> None:
        pass

    def reading(self) -> None:
        """A tensor's value is about to be read."""


OBSERVERS: dict[int, Observer] = {}
"""The active observer of each thread."""


def current() -> Observer | None:
    return OBSERVERS.get(threading.get_ident()) if OBSERVERS else None


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    try:
        OBSERVERS[threading.get_ident()] = observer
        yield
    finally:
        OBSERVERS.pop(threading.get_ident(), None)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For work that was put off from before the jitted function began."""
    observer = OBSERVERS.pop(threading.get_ident(), None)
    try:
        yield
    finally:
        if observer:
            OBSERVERS[threading.get_ident()] = observer


def afresh(source: Callable[[], T], advances: tuple[object, str] | None = None) -> T:
    """What `source` gives: nothing, a number or a tuple of numbers. Every replay calls it again.

    A source that the program can see into names the attribute that it `advances`.
    """
    observer = current()
    result: T = observer.afresh(source, advances) if observer else source()
    return result


def observed(source: Callable[[], T], what: str) -> T:
    """What `source` gives, which decides what ops run: a replay needs it to give the same."""
    observer = current()
    result: T = observer.observed(source, what) if observer else source()
    return result


def inspected(owner: object, matters: Callable[[Any], bool] | None = None) -> None:
    """The caller goes through `owner`'s attributes, and uses the values that matter, or all."""
    if observer := current():
        observer.inspected(owner, matters)


def calls(function: Callable[..., Any]) -> None:
    """The caller is about to call a function that the program gave it before this call."""
    if observer := current():
        observer.calls(function)


def unrepeatable(what: str) -> None:
    """The caller does something that a replay couldn't, so the function must run plainly."""
    if observer := current():
        observer.unrepeatable(what)


def unwatched(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that declares what it depends on, or whose effects needn't be repeated."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if not OBSERVERS or not (observer := current()):
            return function(*args, **kwargs)
        observer.pauses += 1
        try:
            return function(*args, **kwargs)
        finally:
            observer.pauses -= 1

    return wrapper


def _forget_other_threads() -> None:
    for thread in OBSERVERS.keys() - {threading.get_ident()}:
        del OBSERVERS[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
