"""A bound on what a small file can make its reader do."""

from __future__ import annotations

from ingle.core.errors import DataError

_LEAST_BYTES = 2**28
_EXPANSION = 32
_REREADS = 32


class Allowance:
    """Compression and strides let a few bytes describe a tensor of any size.

    A reader declares each tensor's cost here when it opens the file, before any of it is paid.
    """

    def __init__(self, stored_bytes: int, max_bytes: int | None = None) -> None:
        usual = _LEAST_BYTES + _EXPANSION * stored_bytes
        self._limit = usual if max_bytes is None else max_bytes
        self._held = self._passed = 0

    def spend(self, held: int, passed: int = 0) -> None:
        """`held` bytes stay in memory, and `passed` bytes are read on the way to them."""
        self._held += held
        self._passed += passed
        if max(self._held, passed, self._passed // _REREADS) > self._limit:
            raise DataError(
                f"it expands past the limit of {self._limit:,} bytes; if you trust it, give "
                "store.open or store.load a greater max_bytes"
            )
