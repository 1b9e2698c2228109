"""Updates of tensors, which take effect on every member or on none.

A member knows only of its own failures. So all members check for deferred errors before a tensor
is given its new value. If there is one, the update raises it, as an eager device would have.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ingle.backends.group.collectives import Collectives, Local
from ingle.backends.group.values import OnMembers, Sharded
from ingle.device.backend import Handle, Kernel

_IN_REPLAY = ContextVar("in_replay", default=False)


def confirm(
    collectives: Collectives, fingerprint: int, values: Sequence[Local[Handle]] = ()
) -> None:
    """Raise on every member if one of these values, or any op so far, has failed on any."""
    if not _IN_REPLAY.get():
        collectives.agree("finish an update or an op with indices", values, fingerprint)


def confirmed(collectives: Collectives, kernel: Kernel) -> Kernel:
    """`kernel`, followed by `confirm` of its results."""

    def run(*operands: Any) -> Any:
        result = kernel(*operands)
        values: list[Sharded] = result if isinstance(result, list) else [result]
        confirm(
            collectives,
            values[0].fingerprint,
            [x.state.parts for x in values if type(x.state) is OnMembers],
        )
        return result

    return run


def confirmed_at_the_end(collectives: Collectives, replay: Kernel) -> Kernel:
    """A replay updates its tensors only once it has returned, so one check serves for them all."""

    def run(*operands: Any) -> Any:
        token = _IN_REPLAY.set(True)
        try:
            return replay(*operands)
        finally:
            _IN_REPLAY.reset(token)

    return confirmed(collectives, run)
