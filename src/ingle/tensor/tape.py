"""The autodiff tape. Tensors hold nodes and nodes hold their parents, so it dies with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.core.hooks import Hook
from ingle.core.old_pickles import keep_old_names
from ingle.device.backend import Handle, Kernel
from ingle.ir.graph import next_serial

MAX_RECIPE_DEPTH = 24
"""A longer chain of recomputation would hold too many values at once."""


class TapeNode:
    """How a tracked tensor was made. A parent is `None` for an untracked operand.

    `step` is `None` for a leaf, the `Route` of an op, the position of one of several results,
    a `CustomStep`, or a function from the result's gradient to the parents' gradients. `saved` is
    `None` once freed; a sharded leaf keeps there the function that shards its gradient.
    """

    __slots__ = ("hooks", "parents", "place", "saved", "serial", "step")
    place: str
    """The line that made it. Only set under `debug_nans`."""

    def __init__(
        self, step: Any, parents: Sequence[TapeNode | None] = (), saved: Sequence[Any] | None = ()
    ) -> None:
        self.step = step
        self.parents = parents
        self.saved = saved
        self.hooks: tuple[Hook, ...] = ()
        self.serial = next_serial()


class Deferred:
    """What the tape saves in place of a value that it will compute again."""

    __slots__ = ()

    def compute(self) -> Handle:
        raise NotImplementedError


class Recipe(Deferred):
    """Rematerialization: the tape saves how to compute a cheap value, in place of the value."""

    __slots__ = ("_kernel", "_sources", "_value", "depth")

    def __init__(self, kernel: Kernel, sources: Sequence[Handle | Recipe]) -> None:
        self._kernel = kernel
        self._sources = sources
        self._value: Handle = None
        depths = [source.depth for source in sources if isinstance(source, Recipe)]
        self.depth: int = 1 + max(depths, default=0)

    def compute(self) -> Handle:
        if self._value is None:
            self._value = self._kernel(*map(recall, self._sources))
        return self._value


def recall(saved: Handle | Deferred) -> Handle:
    return saved.compute() if isinstance(saved, Deferred) else saved


keep_old_names(globals())
