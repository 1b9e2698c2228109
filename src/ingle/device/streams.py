"""Streams: each thread issues its ops in order, on a stream of its own."""

from __future__ import annotations

import itertools
import threading
from typing import NamedTuple

from ingle.core.public import public

_thread = threading.local()
_next_number = itertools.count().__next__


@public("ingle")
class StreamId(NamedTuple):
    """A thread's stream. Unlike a thread's ident, its number is never used again."""

    value: int

    @staticmethod
    def current() -> StreamId:
        """The stream of the calling thread."""
        try:
            stream: StreamId = _thread.stream
        except AttributeError:
            stream = _thread.stream = StreamId(_next_number())
        return stream
