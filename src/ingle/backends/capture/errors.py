"""The error of capture devices."""

from ingle.core.errors import IngleError
from ingle.core.public import public


@public("ingle")
class CaptureError(IngleError, RuntimeError):
    """A program can't be recorded as asked."""
