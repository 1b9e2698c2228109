"""Capture: a device that records a program as a graph, and never runs it."""

from ingle.backends.capture.backend import new_backend, open_device
from ingle.backends.capture.scope import open_scope

__all__ = ["new_backend", "open_device", "open_scope"]
