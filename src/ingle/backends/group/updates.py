"""Updates of tensors, which take effect on every member or on none.

A member knows only of its own failures. So the members agree that all is well before a tensor is
given its new value, and otherwise the update raises, as it would have on an eager device.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ingle.backends.group.collectives import Local
from ingle.backends.group.mover import Mover
from ingle.backends.group.values import Held, Sharded
from ingle.device.backend import Handle, Kernel

_IN_REPLAY = ContextVar("in_replay", default=False)


def confirm(mover: Mover, digest: int, values: Sequence[Local[Handle]] = ()) -> None:
    """Raise on every member if one of these values, or any op so far, has failed on any."""
    if not _IN_REPLAY.get():
        mover.collectives.agree("finish an update or an op with indices", values, digest)


def confirmed(mover: Mover, kernel: Kernel) -> Kernel:
    """`kernel`, for results that will replace tensors' values."""

    def run(*operands: Any) -> Any:
        result = kernel(*operands)
        values: list[Sharded] = result if isinstance(result, list) else [result]
        confirm(mover, values[0].digest, [x.state.parts for x in values if type(x.state) is Held])
        return result

    return run


def confirmed_at_the_end(mover: Mover, replay: Kernel) -> Kernel:
    """A replay updates its tensors only once it has returned, so one check serves for them all."""

    def run(*operands: Any) -> Any:
        token = _IN_REPLAY.set(True)
        try:
            return replay(*operands)
        finally:
            _IN_REPLAY.reset(token)

    return confirmed(mover, run)
