"""Compiled kernels on disk. The cache only saves time: whatever goes wrong with it is a miss."""

from __future__ import annotations

import hashlib
import os
import random
import tempfile
from pathlib import Path

import platformdirs

from ingle.core.signals import reraise_if_signalled

MAX_BYTES = 512 << 20
_WRITES_PER_SWEEP = 256
_DIGEST = 32


def _checksum(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


class DiskCache:
    """A file for each kernel, with a checksum. The oldest go when there are too many bytes."""

    def __init__(self) -> None:
        chosen = os.environ.get("INGLE_CACHE_DIR", "").strip()
        root = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("ingle")
        self._folder = root / "kernels-1"
        self._random = random.Random()

    def _is_private(self) -> bool:
        """These files are run as code, so nobody else may be able to write them."""
        status = self._folder.stat()
        return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)

    def get(self, key: str) -> bytes | None:
        try:
            stored = (self._folder / key).read_bytes() if self._is_private() else b""
        except OSError as error:
            reraise_if_signalled(error)  # A `TimeoutError` is an `OSError`.
            return None
        binary = stored[_DIGEST:]
        return binary if stored[:_DIGEST] == _checksum(key, binary) else None

    def put(self, key: str, binary: bytes) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._is_private():
                self._write(key, binary)
        except OSError as error:
            reraise_if_signalled(error)

    def _write(self, key: str, binary: bytes) -> None:
        descriptor, temporary = tempfile.mkstemp(dir=self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, binary) + binary)
            os.replace(temporary, self._folder / key)
        finally:
            Path(temporary).unlink(missing_ok=True)
        if self._random.randrange(_WRITES_PER_SWEEP) == 0:
            self.sweep()

    def sweep(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        total = 0
        for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
            total += status.st_size
            if total > MAX_BYTES:
                path.unlink(missing_ok=True)
