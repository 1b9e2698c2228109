"""Functions that see a tensor's gradient in the backward pass, and may replace it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

from ingle.core import host_state
from ingle.core.errors import AutodiffError
from ingle.core.hooks import Hook, HookHandle
from ingle.tensor.placement import snapshot
from ingle.tensor.recording import resolve
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None], /) -> HookHandle:
    """Have each backward pass call `hook` with this tensor's whole gradient.

    What it returns, unless `None`, takes the gradient's place.
    """
    node = resolve(x)._node
    if node is None:
        raise AutodiffError("register_hook: this tensor isn't tracked, so it gets no gradient")
    added = Hook("register_hook", hook)
    _set_hooks(node, (*node.hooks, added))
    return HookHandle(functools.partial(_remove, weakref.ref(x), node, added))


def _remove(tensor: weakref.ref[Tensor], first: TapeNode, hook: Hook) -> None:
    """A weight that has been moved or converted has its hooks on a new leaf."""
    for node in (first, getattr(tensor(), "_node", None)):
        if node is not None and hook in node.hooks:
            _set_hooks(node, tuple(each for each in node.hooks if each is not hook))


def _set_hooks(node: TapeNode, hooks: tuple[Hook, ...]) -> None:
    if not node.parents:  # A leaf, or what stands for a history from before a recording.
        host_state.unrepeatable("changes the hooks of a tensor that it didn't compute")
    node.hooks = hooks


def run_hooks(node: TapeNode, g: Tensor, differentiable: bool) -> Tensor:
    for hook in node.hooks:
        if node.step is None:
            host_state.calls(hook.function)
        given = snapshot(g)  # The hook may update it, and other nodes may hold the same gradient.
        result = hook.function(given)
        result = given if result is None else _checked(result, g)
        g = snapshot(result) if differentiable else result.inner()
    return g


def _checked(result: object, g: Tensor) -> Tensor:
    if not isinstance(result, Tensor):
        raise AutodiffError(
            f"a tensor's hook must return a tensor or None, not a {type(result).__name__}"
        )
    if (result.shape, result.dtype, result.device) != (g.shape, g.dtype, g.device):
        raise AutodiffError(
            f"a tensor's hook returned {result.dtype} {result.shape} on {result.device}, for a "
            f"gradient of {g.dtype} {g.shape} on {g.device}"
        )
    return result
