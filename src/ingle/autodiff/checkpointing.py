"""`checkpoint`: trade a second forward pass for the memory of the first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ingle.autodiff.recomputation import Log
from ingle.core.errors import ArgumentTypeError
from ingle.core.modes import Setting, current_modes

F = TypeVar("F", bound=Callable[..., Any])


def checkpoint(f: F, /) -> F:
    """`f`, keeping only its inputs for the backward pass, which computes the rest again.

    That repeats `f`'s ops, with the same random numbers, but none of its Python. A module stays a
    module, with the same parameters under the same names.
    """
    if not callable(f):
        raise ArgumentTypeError(f"checkpoint: needs a function, not {type(f).__name__}")
    if hasattr(type(f), "_checkpointed"):
        return f._checkpointed()  # type: ignore[attr-defined, no-any-return]

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return call_checkpointed(f, args, kwargs)

    return checkpointed  # type: ignore[return-value]


def call_checkpointed(f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    modes = current_modes()
    if not modes.tracks:
        return f(*args, **kwargs)
    enclosing: Any = modes.checkpoints
    log = Log(enclosing[-1] if enclosing else None)
    try:
        with Setting(checkpoints=(*enclosing, log)):
            return f(*args, **kwargs)
    finally:
        log.close()
