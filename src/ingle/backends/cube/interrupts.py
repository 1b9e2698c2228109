"""Keeps Ctrl-C from landing in an update in place, which could be neither finished nor undone."""

from __future__ import annotations

import signal
import threading
from typing import Any


class HeldInterrupt:
    """Within its `with` block, the program's own handler runs only at `deliver`, or at the end."""

    pending: tuple[Any, ...] = ()
    _handler: Any = None

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._note)

    def _note(self, *arguments: Any) -> None:
        self.pending = arguments

    def deliver(self) -> None:
        arguments, self.pending = self.pending, ()
        if arguments:
            self._handler(*arguments)

    def __exit__(self, *error: Any) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
            self.deliver()
