"""The unit of allocation for runtimes whose memory has addresses."""

from typing import Any, NamedTuple


class RawBlock(NamedTuple):
    address: int
    owner: Any = None
    """What keeps the memory alive, unless it lives until the runtime frees it."""
