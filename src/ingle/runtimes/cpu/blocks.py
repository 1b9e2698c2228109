"""Host memory, by address."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from ingle.engine.memory import Storage

_ADDRESS_SPACE = ctypes.c_char * (1 << 62)


class Block(NamedTuple):
    address: int
    owner: Any


def host_bytes(storage: Storage, nbytes: int) -> memoryview:
    """Valid only while the storage is held."""
    return memoryview(_ADDRESS_SPACE.from_address(storage.address))[:nbytes]
