"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

import functools
from typing import Any

from ingle.core.errors import ArgumentTypeError
from ingle.core.hooks import Hook, HookHandle


class Hooks:
    """A module's hooks. It is never changed, so a hook may remove itself while they run."""

    def __init__(self, before: tuple[Hook, ...] = (), after: tuple[Hook, ...] = ()) -> None:
        self.before, self.after = before, after

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in self.before:
            if hook.with_kwargs:
                args, kwargs = _pair(hook.function(module, args, kwargs)) or (args, kwargs)
            elif (changed := hook.function(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = module.forward(*args, **kwargs)
        for hook in self.after:
            inputs = (args, kwargs) if hook.with_kwargs else (args,)
            if (changed := hook.function(module, *inputs, result)) is not None:
                result = changed
        return result


def _pair(changed: Any) -> Any:
    if changed is not None and not (isinstance(changed, tuple) and len(changed) == 2):
        raise ArgumentTypeError(
            "a pre-hook with_kwargs must return None or (args, kwargs), "
            f"not a {type(changed).__name__}"
        )
    return changed


def add_hook(module: Any, when: str, hook: Hook, prepend: bool) -> HookHandle:
    hooks = vars(module._hooks or Hooks()).copy()
    hooks[when] = (hook, *hooks[when]) if prepend else (*hooks[when], hook)
    vars(module)["_hooks"] = Hooks(**hooks)
    return HookHandle(functools.partial(_remove, module, hook))


def _remove(module: Any, hook: Hook) -> None:
    hooks = vars(module).pop("_hooks", None) or Hooks()
    before = tuple(each for each in hooks.before if each is not hook)
    after = tuple(each for each in hooks.after if each is not hook)
    if before or after:
        vars(module)["_hooks"] = Hooks(before, after)
