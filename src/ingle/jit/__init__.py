"""`ingle.jit`: record a function once per signature, and replay it."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ingle.core.errors import ArgumentTypeError
from ingle.tensor import recording as _recording

P = ParamSpec("P")
R = TypeVar("R")


def jit(function: Callable[P, R], /) -> Callable[P, R]:
    """`function`, recorded once for each signature and then replayed without its Python.

    On cuda a replay is one CUDA graph. It may be a whole training step: tensors that the function
    reads or updates through a closure, a module or an optimizer are read and updated afresh,
    random ops draw anew, and number arguments are never frozen. Reading a value inside it is an
    error.
    """
    if not callable(function):
        raise ArgumentTypeError(f"jit: needs a function, not {type(function).__name__}")
    from ingle.jit.function import Recordings  # Kept out of `import ingle`.

    cache = Recordings(function)

    @functools.wraps(function, updated=())
    def replayed(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = function(*args, **kwargs) if _recording.current() else cache.call(args, kwargs)
        return result

    return replayed
