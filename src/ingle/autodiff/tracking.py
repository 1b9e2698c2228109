"""Turning the tape off and on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from ingle.core.modes import NOT_TRACKING, TRACKING, Setting, is_tracking

F = TypeVar("F", bound=Callable[..., Any])


@overload
def no_grad() -> Setting: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: Any = None, /) -> Any:
    """A context or decorator in which ops track nothing, in this thread or task.

    A tracked tensor may be updated in place there. It keeps its history, so a leaf stays a leaf.
    """
    return NOT_TRACKING if function is None else NOT_TRACKING(function)


@overload
def enable_grad() -> Setting: ...
@overload
def enable_grad(function: F, /) -> F: ...
def enable_grad(function: Any = None, /) -> Any:
    """A context or decorator that undoes an enclosing `no_grad`."""
    return TRACKING if function is None else TRACKING(function)


def is_grad_enabled() -> bool:
    """False inside `no_grad`."""
    return is_tracking()
