"""What `checkpoint` makes of a module: an alias that shares all its attributes."""

from __future__ import annotations

import copy
from typing import Any

from ingle.autodiff.checkpointing import call_checkpointed, checkpoint
from ingle.core.cache import cached
from ingle.core.host_state import unwatched


class CheckpointedModule:
    __slots__ = ()
    _original: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_checkpointed(self._original, args, kwargs)

    def _checkpointed(self) -> Any:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return checkpoint, (self._original,)

    def __copy__(self) -> Any:
        return checkpoint_module(copy.copy(self._original))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self._original, memo)
        return memo[id(self)] if id(self) in memo else checkpoint_module(copied)


@cached
def _checkpointed_class(cls: type) -> type:
    members = {"__slots__": ("_original",), "__module__": cls.__module__, "__doc__": cls.__doc__}
    return type(cls)(cls.__name__, (CheckpointedModule, cls), members)


@unwatched
def checkpoint_module(module: Any) -> Any:
    alias: Any = object.__new__(_checkpointed_class(type(module)))
    object.__setattr__(alias, "__dict__", vars(module))
    object.__setattr__(alias, "_original", module)
    return alias
