"""Eager NumPy, with tuned paths for the big ops and updates in place."""

from ingle.backends.flex.backend import FlexBackend

__all__ = ["FlexBackend"]
