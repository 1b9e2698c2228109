"""Whose work a thread is doing, where several programs share a device."""

from __future__ import annotations

from contextvars import ContextVar

TENANT: ContextVar[object | None] = ContextVar("tenant", default=None)
"""A server sets one for each client. `sync` raises only the failures of its own tenant's ops."""
