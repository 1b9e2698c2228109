"""One count of the edits to models that a replay wouldn't notice, such as a replaced layer.

They are rare, so one count for all of them keeps a replay's check to a single comparison.
"""

from __future__ import annotations

import itertools
import weakref

from ingle.tensor import recording

_following = itertools.count(1).__next__
_current = 0
_watchers: weakref.WeakSet[recording.Recorder] = weakref.WeakSet()


def advance() -> None:
    """Have every jitted function that watches be recorded again."""
    global _current
    if not recording.current():  # A function's own edits are part of its recording.
        _current = _following()


def watch() -> None:
    """Make the recording in progress, if there is one, last only until the next edit."""
    recorder = recording.current()
    if recorder is not None and recorder not in _watchers:
        _watchers.add(recorder)
        recorder.observed(lambda: _current)
