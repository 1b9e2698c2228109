"""A tensor's handle on a compiled device."""

from __future__ import annotations

from typing import Any

from ingle.compiler.layout import Layout
from ingle.engine.deferred_errors import PendingChecks
from ingle.engine.memory import Storage


class LazyBuffer:
    """A tensor's handle. It gets `storage` when its op is launched, unless that fails."""

    __slots__ = ("__weakref__", "array", "layout", "pending_checks", "segment", "slot", "storage")

    is_read_now = False
    """It may be queued though another library can write to it, since the op launches at once."""

    def __init__(self, storage: Storage | None, layout: Any, checks: PendingChecks = ()) -> None:
        self.storage, self.pending_checks = storage, checks
        self.layout: Layout = layout
        self.segment: Any = None
        """The queue's segment that computes it, or that last took it as an input."""
        self.slot = 0
        self.array: Any = None
        """On the cpu, a NumPy array on its storage, once one was needed."""


def storage_of(value: LazyBuffer) -> Storage:
    assert value.storage is not None
    return value.storage
