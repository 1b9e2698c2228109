"""Whether a model is being built or run, read from the stack so that calls need keep no count."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

MODULE_CLASSES = {"Module"}
"""The qualified names of `Module` and its subclasses."""


def methods_in_progress() -> Iterator[tuple[FrameType, str]]:
    """The modules' methods that the caller runs within, and their names, innermost first."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        owner, _, method = frame.f_code.co_qualname.rpartition(".")
        if owner in MODULE_CLASSES:
            yield frame, method
        frame = frame.f_back


def instance_of(frame: FrameType) -> Any:
    """Use sparingly: before Python 3.13, this keeps the frame's locals alive until it returns."""
    return frame.f_locals.get("self")
