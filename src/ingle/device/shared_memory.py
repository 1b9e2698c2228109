"""Which of a device's allocations another library can read and write."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from ingle.core.signals import Finalized


class Loan(Finalized):
    """While it is held, an allocation counts as shared."""

    __slots__ = ("__weakref__", "read_only")

    def __init__(self, read_only: bool = False) -> None:
        self.read_only = read_only
        self.__del__: Any = tuple

    def when_returned(self, returned: list[Any], memory: Any) -> None:
        """When this is freed, append `memory` to `returned`, which then keeps it alive."""
        self.__del__ = functools.partial(returned.append, memory)


class SharedMemory(dict[int | None, "weakref.ref[Any]"]):
    """Maps `Backend.allocation` to a holder. While it is empty, ops skip every check."""

    additions = 0

    def add(self, allocation: int, holder: Any) -> None:
        """Count an allocation as shared for as long as `holder` lives."""
        self.additions += 1
        # The callback is C code and takes no lock, so it is safe in any library's deleter.
        self[allocation] = weakref.ref(holder, functools.partial(self.pop, allocation))

    def holder(self, allocation: int) -> Any:
        """What keeps an allocation shared, or `None`."""
        known = self.get(allocation)
        return None if known is None else known()

    def lend(self, allocation: int) -> Any:
        """What an export must hold. All the exports of an allocation hold the same."""
        holder = self.holder(allocation)
        if holder is None:
            self.add(allocation, holder := Loan())
        return holder
