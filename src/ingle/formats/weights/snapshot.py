"""Reads of a file as it was when it was opened.

A memory map would follow later writes, and would kill the process if the file shrank.
"""

from __future__ import annotations

import contextlib
import io
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.files import FileError, reading
from ingle.core.signals import Finalized

_IS_WINDOWS = os.name == "nt"
_TICK_NS = 16_000_000 if _IS_WINDOWS else 10_000_000
"""Files are stamped from a clock that moves only this often, at the worst."""
_MAX_OPEN_FILES = 0 if _IS_WINDOWS else 128
"""A process may have as few as 256 descriptors. Windows can't replace or delete an open file."""
_open_files: dict[weakref.ref[Snapshot], _Closer] = {}
_seeking = threading.Lock()


class _Closer(Finalized):
    __slots__ = ()

    def __init__(self, file: io.FileIO) -> None:
        self.__del__ = file.close


class Snapshot:
    """A read gives the bytes that were opened, or raises `DataError`.

    It keeps the file open, so that replacing or deleting it does no harm. Copies, and those past
    `_MAX_OPEN_FILES`, open it by name for each read.
    """

    _file: io.FileIO | None = None

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with reading(path), contextlib.ExitStack() as closing:
            file = closing.enter_context(io.FileIO(path))
            self._status = os.fstat(file.fileno())
            if len(_open_files) < _MAX_OPEN_FILES:
                self._file = file
                _open_files[weakref.ref(self, _open_files.pop)] = _Closer(file)
                closing.pop_all()
        self.size = self._status.st_size

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}

    def wait_for_tick(self) -> None:
        """Wait out the clock tick of the last write: another within it would keep the stamps."""
        # On Windows, `ctime` is when the file was made.
        written = self._status.st_mtime_ns if _IS_WINDOWS else self._status.st_ctime_ns
        age = time.time_ns() - written
        if 0 <= age < _TICK_NS:
            time.sleep((_TICK_NS - age) / 1e9)

    def read(self, start: int, count: int) -> Array:
        """Bytes that lie within `size`."""
        try:
            if self._file is not None:
                return self._read(self._file, start, count)
            with io.FileIO(self.path) as file:
                return self._read(file, start, count)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise FileError(f"can't read {self.path}: {error}") from error

    def check(self) -> None:
        """Raise now what a read would."""
        self.read(0, 0)

    def _read(self, file: io.FileIO, start: int, count: int) -> Array:
        data, done = np.empty(count, np.uint8), 0
        while done < count and (more := _read_at(file, data.data[done:], start + done)):
            done += more
        if done < count or self._has_changed(os.fstat(file.fileno())):
            raise self._changed()
        return data

    def _has_changed(self, now: os.stat_result) -> bool:
        then = self._status
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, self.size, then.st_mtime_ns):
            return True
        if now.st_ctime_ns == then.st_ctime_ns:
            return False
        # Either a writer put the modification time back, or only a name or permission changed.
        if (now.st_nlink, now.st_mode) != (then.st_nlink, then.st_mode):
            return False
        return self.path.exists() and os.path.samestat(self.path.stat(), now)

    def _changed(self) -> DataError:
        return DataError(f"{self.path} has changed since it was opened; open it again")


def _read_at(file: io.FileIO, target: memoryview, start: int) -> int:
    part = target[: 2**30]  # macOS refuses 2 GiB at once.
    if hasattr(os, "preadv"):  # Forked processes share the file's position, so leave it alone.
        return os.preadv(file.fileno(), [part], start)
    with _seeking:
        file.seek(start)
        return file.readinto(part) or 0
