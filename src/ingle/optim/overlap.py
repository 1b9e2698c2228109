"""Has the backward pass start each gradient's all-reduce, as soon as that gradient is complete.

Adding up several passes needs only one all-reduce, at the end. So a parameter gets the early one
once an optimizer has stepped it, and loses it for good if its gradients are ever accumulated.
"""

from __future__ import annotations

from collections.abc import Iterable

from ingle.core.hooks import Hook
from ingle.tensor import recording
from ingle.tensor.sharding import REPLICATED
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor


def _start_reduction(g: Tensor) -> Tensor:
    return g.with_sharding(REPLICATED)


def _leave_partial(g: Tensor) -> None:
    return None


_EARLY, _LATE = (Hook("step", function) for function in (_start_reduction, _leave_partial))


def overlap_reductions(parameters: Iterable[Tensor]) -> None:
    if recording.current():
        return
    for x in parameters:
        if (leaf := x._node) is not None and x.is_leaf and _LATE not in leaf.hooks:
            is_whole = not leaf.saved  # The backward pass scatters a split one's gradient anyway.
            if is_whole != (_EARLY in leaf.hooks):
                leaf.hooks = (*_others(leaf), _EARLY) if is_whole else _others(leaf)


def defer_reduction(leaf: TapeNode) -> None:
    if _LATE not in leaf.hooks:
        leaf.hooks = (*_others(leaf), _LATE)


def _others(leaf: TapeNode) -> tuple[Hook, ...]:
    return tuple(hook for hook in leaf.hooks if hook is not _EARLY)
