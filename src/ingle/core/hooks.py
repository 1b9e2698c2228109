"""Functions that a program has asked to be called back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from ingle.core.errors import ArgumentTypeError
from ingle.core.public import public


class Hook:
    """One registration, so that a function that is registered twice can be removed once."""

    def __init__(self, op: str, function: Callable[..., Any], with_kwargs: bool = False) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"{op}: needs a function, not {type(function).__name__}")
        self.function, self.with_kwargs = function, with_kwargs


@public("ingle")
class HookHandle:
    """What registering a hook gives. As a context, it removes the hook on leaving."""

    __slots__ = ("_remove",)

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove = remove

    def remove(self) -> None:
        """Stop calling the hook. Doing so again does nothing."""
        self._remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
