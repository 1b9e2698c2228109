"""What `jit` makes of a module: an alias that shares all its attributes, and replays its calls."""

from __future__ import annotations

import copy
from typing import Any

from ingle.core.cache import cached
from ingle.transforms.jit import jit
from ingle.transforms.jit.function import Jitted
from ingle.transforms.jit.report import Report


class _JittedModule:
    __slots__ = ()
    _replayed: Any
    """The `Jitted` whose `__wrapped__` is the original module."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._replayed(*args, **kwargs)

    def _jitted(self) -> Any:
        return self

    def _checkpointed(self) -> Any:
        return jit_module(self._unjitted()._checkpointed())

    def _unjitted(self) -> Any:
        return self._replayed.__wrapped__

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return jit, (self._replayed.__wrapped__,)

    def __copy__(self) -> Any:
        return jit_module(copy.copy(self._replayed.__wrapped__))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self._replayed.__wrapped__, memo)
        return memo[id(self)] if id(self) in memo else jit_module(copied)


def _report(self: _JittedModule) -> Report:
    """How many calls were replayed, recorded and run plainly, and why."""
    return self._replayed.report()  # type: ignore[no-any-return]


@cached
def _jitted_class(cls: type) -> type:
    members = {"__slots__": ("_replayed",), "__module__": cls.__module__, "__doc__": cls.__doc__}
    extra = {} if hasattr(cls, "report") else {"report": _report}
    return type(cls)(cls.__name__, (_JittedModule, cls), members | extra)


def jit_module(module: Any) -> Any:
    alias: Any = object.__new__(_jitted_class(type(module)))
    object.__setattr__(alias, "__dict__", vars(module))
    object.__setattr__(alias, "_replayed", Jitted(module))
    return alias
