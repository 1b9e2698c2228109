"""What `jit` makes of a module: a twin that shares all its attributes, and replays its calls."""

from __future__ import annotations

import copy
from typing import Any

from ingle.core.cache import cached
from ingle.transforms.jit import jit
from ingle.transforms.jit.function import Jitted
from ingle.transforms.jit.report import Report


class _Twin:
    __slots__ = ()
    _replayed: Jitted[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._replayed(*args, **kwargs)

    def _jitted(self) -> Any:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return jit, (self._replayed.__wrapped__,)  # type: ignore[attr-defined]

    def __copy__(self) -> Any:
        return twin_of(copy.copy(self._replayed.__wrapped__))  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self._replayed.__wrapped__, memo)  # type: ignore[attr-defined]
        return memo[id(self)] if id(self) in memo else twin_of(copied)


def _report(self: _Twin) -> Report:
    """How many calls were replayed, recorded and run plainly, and why."""
    return self._replayed.report()


@cached
def _twin_class(cls: type) -> type:
    members = {"__slots__": ("_replayed",), "__module__": cls.__module__, "__doc__": cls.__doc__}
    extra = {} if hasattr(cls, "report") else {"report": _report}
    return type(cls)(cls.__name__, (_Twin, cls), members | extra)


def twin_of(module: Any) -> Any:
    twin: Any = object.__new__(_twin_class(type(module)))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_replayed", Jitted(module))
    return twin
