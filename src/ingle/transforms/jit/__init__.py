"""`ingle.jit`: record a function's ops, and replay them for as long as that changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from ingle.core.errors import ArgumentTypeError

if TYPE_CHECKING:
    from ingle.transforms.jit.function import Jitted


class _JitsItself(Protocol):
    """A module, which must stay one."""

    def _jitted(self) -> Any: ...


P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=_JitsItself)


@overload
def jit(function: M, /) -> M: ...
@overload
def jit(function: Callable[P, R], /) -> Jitted[P, R]: ...
def jit(function: Any, /) -> Any:
    """`function`, replayed without its Python whenever it would do what it did before.

    It returns what `function` would, and leaves the same state. Only output, such as `print`, may
    be skipped. On cuda a replay is one CUDA graph, and it may be a whole training step. A module
    stays a module. The result's `report()` says which calls weren't replayed, and why.
    """
    if not callable(function):
        raise ArgumentTypeError(f"jit: needs a function, not {type(function).__name__}")
    if hasattr(type(function), "_jitted"):
        return function._jitted()
    from ingle.transforms.jit.function import Jitted  # Kept out of `import ingle`.

    return Jitted(function)
