"""Whose work a thread is doing, where several programs share a device."""

from __future__ import annotations

from contextvars import ContextVar


class ClientState:
    """What a device knows of one of a server's clients."""

    has_left = False
    """Nobody will read its results, so a device drops the work that it hasn't yet started."""


CLIENT: ContextVar[ClientState | None] = ContextVar("client", default=None)
"""A server sets one for each client. `sync` raises only the failures of that client's ops."""
