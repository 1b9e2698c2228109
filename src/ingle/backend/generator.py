"""A device's place in its stream of random numbers."""

from __future__ import annotations

import os
import threading

from ingle.core.errors import RangeError


class Generator:
    """A 64-bit seed and a count of draws. Each draw's bits depend on nothing else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.restore(int.from_bytes(os.urandom(8)), 0)

    def restore(self, seed: int, draws: int) -> None:
        if not 0 <= seed < 2**64:
            raise RangeError(f"seed: needs a number from 0 to 2**64 - 1, not {seed}")
        with self._lock:
            self.seed, self.draws = seed, draws

    def next_key(self) -> tuple[int, int, int]:
        """Three 32-bit words that no other draw from this seed has."""
        with self._lock:
            draw = self.draws
            self.draws += 1
            return self.seed & 0xFFFFFFFF, ((self.seed >> 32) + (draw >> 32)) % 2**32, draw % 2**32
