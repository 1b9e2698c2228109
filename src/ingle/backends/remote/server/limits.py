"""What a server allows its clients."""

from __future__ import annotations

from dataclasses import dataclass

from ingle.core.errors import ArgumentError, OutOfMemoryError
from ingle.core.shapes import as_integer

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
        self.limit, self.used, self._of = limit, 0, of

    def refusal(self, size: int, subject: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{subject}: {size:,} bytes more would pass the server's limit of {self.limit:,} "
            f"bytes of {self._of} for each client; this one holds {self.used:,}"
        )


class Charge:
    """Counts against a quota for as long as something holds it, or is refused."""

    __slots__ = ("_quota", "size")

    def __init__(self, quota: Quota, size: int, subject: str) -> None:
        self._quota, self.size = quota, size
        quota.used += size
        if quota.used > quota.limit:
            quota.used, self.size = quota.used - size, 0
            raise quota.refusal(size, subject)

    def __del__(self) -> None:
        self._quota.used -= self.size
