"""Whose work a thread is doing, where several programs share a device."""

from __future__ import annotations

from contextvars import ContextVar


class Tenant:
    has_left = False
    """Nobody will read its results, so a device drops the work that it hasn't yet started."""


TENANT: ContextVar[Tenant | None] = ContextVar("tenant", default=None)
"""A server sets one for each client. `sync` raises only the failures of its own tenant's ops."""
