"""The settings that a `with` block gives the ops of one thread or task, such as `no_grad`."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentTypeError

F = TypeVar("F", bound=Callable[..., Any])


class OpListener(Protocol):
    def after_op(self, route: Any, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """Dispatch has run an op, and made its results' tensors and tape node."""


class Debugger(OpListener, Protocol):
    def note_place(self, node: Any) -> None:
        """A tape node has been made for something other than an op."""

    def check_gradients(self, node: Any, gradients: Sequence[Any], are_sums: bool) -> None:
        """The backward pass has gradients from a node's rule, or has added up those for it."""

    def check_results(self, what: str, results: Sequence[Any]) -> None:
        """The caller has results that it is about to keep."""


class Modes(NamedTuple):
    tracks: bool = True
    """Whether ops on tracked tensors extend the tape."""
    autocast: DType | None = None
    """The half type that products are computed in."""
    checkpoints: tuple[OpListener, ...] = ()
    """Those that are being recorded, the innermost last."""
    debugger: Debugger | None = None

    @property
    def has_listeners(self) -> bool:
        return bool(self.checkpoints or self.debugger)


DEFAULT = Modes()

ACTIVE: set[weakref.ref[_Scope]] = set()
"""The open scopes of all threads and tasks. While there is none, hot paths look no further."""
DETOURS: set[object] = set()
"""The same for what must see every op: scopes that have listeners, and `jit`'s recorders."""


class _Scope:
    """It may outlive its block, in a task that was started there."""

    __slots__ = ("__weakref__", "modes", "outer")

    def __init__(self, modes: Modes, outer: _Scope | None) -> None:
        self.modes, self.outer = modes, outer
        ACTIVE.add(weakref.ref(self, ACTIVE.discard))
        if modes.has_listeners:
            DETOURS.add(weakref.ref(self, DETOURS.discard))


_SCOPE: ContextVar[_Scope | None] = ContextVar("ingle_modes", default=None)


def current_modes() -> Modes:
    scope = _SCOPE.get()
    return scope.modes if scope else DEFAULT


def is_tracking() -> bool:
    scope = _SCOPE.get()
    return scope is None or scope.modes.tracks


class Setting:
    """Changes some modes for a `with` block or a function. Threads may share one, and nest it."""

    __slots__ = ("_changes",)

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        _SCOPE.set(_Scope(current_modes()._replace(**self._changes), _SCOPE.get()))

    def __exit__(self, *exception: object) -> None:
        scope = _SCOPE.get()
        _SCOPE.set(scope and scope.outer)

    def __call__(self, function: F) -> F:
        if not callable(function):
            raise ArgumentTypeError(f"a mode decorates a function, not {type(function).__name__}")
        if inspect.isasyncgenfunction(function):
            wrapper = _around_async_generator(self, function)
        elif inspect.iscoroutinefunction(function):
            wrapper = _around_coroutine(self, function)
        elif inspect.isgeneratorfunction(function):
            wrapper = _around_generator(self, function)
        else:
            wrapper = _around_call(self, function)
        return functools.wraps(function, updated=())(wrapper)  # type: ignore[return-value]


def _around_call(setting: Setting, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with setting:
            return function(*args, **kwargs)

    return wrapper


def _around_generator(setting: Setting, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _steps(setting, function(*args, **kwargs)))

    return wrapper


def _around_coroutine(setting: Setting, function: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with setting:
            return await function(*args, **kwargs)

    return wrapper


def _around_async_generator(setting: Setting, function: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator, body = function(*args, **kwargs), _Body(setting)
        resume, value = generator.asend, None
        while True:
            try:
                with body:
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = generator.asend, (yield item)
            except BaseException as error:
                resume, value = generator.athrow, error

    return wrapper


def _steps(setting: Setting, generator: types.GeneratorType[Any, Any, Any]) -> Any:
    body = _Body(setting)
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            with body:
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = generator.send, (yield item)
        except BaseException as error:
            resume, value = generator.throw, error


class _Body:
    """A generator's modes, which hold only while it runs, and not for its caller."""

    def __init__(self, setting: Setting) -> None:
        with setting:
            self._other = _SCOPE.get()

    def __enter__(self) -> None:
        mine, self._other = self._other, _SCOPE.get()
        _SCOPE.set(mine)

    def __exit__(self, *exception: object) -> None:
        self.__enter__()


TRACKING = Setting(tracks=True)
NOT_TRACKING = Setting(tracks=False)
PLAIN = Setting(**DEFAULT._asdict())
"""For work that is cached, or that is no part of the program."""
NOT_CASTING = Setting(autocast=None)
