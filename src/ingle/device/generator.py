"""A device's place in its stream of random numbers."""

from __future__ import annotations

import hashlib
import os
import struct
import threading

from ingle.core.errors import RangeError
from ingle.core.signals import WeakValues


class Generator:
    """A 64-bit seed and a count of draws. Each draw's bits depend on nothing else.

    A forked child gets a seed of its own, made from its parent's state and a count of forks.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may fork.
        self.restore(int.from_bytes(os.urandom(8)), 0)
        _GENERATORS.put(id(self), self)

    def restore(self, seed: int, draws: int, forks: int = 0) -> None:
        if not 0 <= seed < 2**64:
            raise RangeError(f"seed: needs a number from 0 to 2**64 - 1, not {seed}")
        with self._lock:
            self.seed, self.draws, self.forks = seed, draws, forks

    def next_key(self) -> tuple[int, int, int]:
        """Three 32-bit words that no other draw from this seed has."""
        with self._lock:
            draw = self.draws
            self.draws += 1
            return self.seed & 0xFFFFFFFF, ((self.seed >> 32) + (draw >> 32)) % 2**32, draw % 2**32

    def next_child_seed(self) -> int:
        """This takes no draw, so forking leaves the parent's own numbers as they were."""
        with self._lock:
            state = struct.pack("<3Q", self.seed, self.draws, self.forks)
            self.forks += 1
        return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest())


_GENERATORS: WeakValues[int, Generator] = WeakValues()
_forking = threading.local()
"""Holds the next child's seeds. Several threads may fork at once."""


def _before_fork() -> None:
    _forking.seeds = {id(each): each.next_child_seed() for each in _GENERATORS.values()}


def _in_child() -> None:
    for each in _GENERATORS.values():
        each._lock = threading.RLock()  # Another thread of the parent may have held it.
        each.restore(_forking.seeds.get(id(each), int.from_bytes(os.urandom(8))), 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
