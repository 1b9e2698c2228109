"""Which device is meant, as plain data."""

from __future__ import annotations

from typing import NamedTuple

from ingle.core.public import public


@public("ingle.extension")
class Selector(NamedTuple):
    """Which device a backend is opened for."""

    name: str
    """A name in the registry, such as "flex" or "cuda"."""
    ordinal: int = 0
    variant: str = ""
    """Whatever else the backend needs to find the device."""

    def __str__(self) -> str:
        parts = (self.name, self.variant, str(self.ordinal) if self.ordinal else "")
        return ":".join(part for part in parts if part)
