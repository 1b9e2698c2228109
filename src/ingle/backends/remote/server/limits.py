"""What a server allows its clients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ingle.core.errors import ArgumentError, OutOfMemoryError
from ingle.core.shapes import as_integer
from ingle.core.signals import Finalized

MAX_TENSORS = 2**20
MAX_NESTING = 1024
MAX_DEFINITION_BYTES = 2**27
RECORD_BYTES = 1024
"""The least that a definition, or an array on its way in, counts for."""


@dataclass(frozen=True)
class Limits:
    max_clients: int = 32
    client_memory: int = 64 * 2**30
    client_timeout: float = 60.0

    def __post_init__(self) -> None:
        for name in ("max_clients", "client_memory"):
            if as_integer("serve", name, getattr(self, name)) < 1:
                raise ArgumentError(f"serve: {name} must be positive, not {getattr(self, name)}")
        if not (isinstance(seconds := self.client_timeout, int | float) and seconds >= 1):
            raise ArgumentError(f"serve: client_timeout is at least 1 second, not {seconds!r}")


class Quota:
    """A number of bytes that one client may hold."""

    def __init__(self, limit: int, of: str) -> None:
        self.limit, self._taken, self._of = limit, 0, of
        self.released: list[int] = []
        """The sizes of dead charges, which are still to be subtracted."""

    @property
    def used(self) -> int:
        while self.released:
            self._taken -= self.released.pop()
        return self._taken

    def take(self, size: int, subject: str) -> None:
        if self.used + size > self.limit:
            raise self.refusal(size, subject)
        self._taken += size

    def refusal(self, size: int, subject: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{subject}: {size:,} bytes more would pass the server's limit of {self.limit:,} "
            f"bytes of {self._of} for each client; this one holds {self.used:,}"
        )


class Charge(Finalized):
    """A share of a quota, which is given back when this dies. Raises if there is no room."""

    __slots__ = ("size",)

    def __init__(self, quota: Quota, size: int, subject: str) -> None:
        quota.take(size, subject)
        self.size, self.__del__ = size, partial(quota.released.append, size)
