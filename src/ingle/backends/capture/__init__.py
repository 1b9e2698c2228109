"""Capture: a device that records a program as a graph, and never runs it."""

from ingle.backends.capture.backend import new_backend, open_device
from ingle.backends.capture.errors import CaptureError
from ingle.backends.capture.graph import CapturedGraph
from ingle.backends.capture.scope import CaptureScope, open_scope

__all__ = [
    "CaptureError",
    "CaptureScope",
    "CapturedGraph",
    "new_backend",
    "open_device",
    "open_scope",
]
