"""The error of capture devices."""

from ingle.core.errors import IngleError


class CaptureError(IngleError, RuntimeError):
    """A program can't be recorded as asked."""
