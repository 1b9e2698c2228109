"""Chooses among launches that give the same bits by timing them, once for each machine.

The first launches use the first candidate, so a short script never waits for the others to compile.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ingle.core.cache import Cache
from ingle.engine.disk_cache import DiskCache
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime

_WORK_BEFORE = 1 << 44
"""In multiplications: about a second's worth, which is what compiling the others can take."""
_TRIALS, _REPEATS = 2, 3
_LEAST_GAIN = 0.97
"""An earlier candidate wins a near tie."""


class _Choice:
    def __init__(self, key: str, stored: bytes | None) -> None:
        self.key, self.work = key, 0
        self.best = stored[0] if stored else None


class Autotuner:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._disk = runtime, DiskCache()
        self._choices: Cache[Hashable, _Choice] = Cache("autotuning")

    def launch(
        self, kind: Hashable, work: int, candidates: Sequence[Callable[[], Launch]]
    ) -> Launch:
        """Problems of one `kind` share a choice, and its `repr` names it on disk.

        A candidate is run several times over, so it must not read what it writes.
        """
        choice = self._choice(kind, len(candidates))
        current = candidates[choice.best or 0]()
        if choice.best is not None or len(candidates) == 1:
            return current
        is_settled = False

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
            nonlocal current, is_settled
            if not is_settled:
                choice.work += work
                is_due = choice.work > _WORK_BEFORE and self._runtime.can_wait()
                if choice.best is None and is_due:
                    choice.best = self._fastest([make() for make in candidates], buffers, scalars)
                    self._disk.put(choice.key, bytes([choice.best]))
                if choice.best is not None:
                    current, is_settled = candidates[choice.best](), True
            current(buffers, scalars)

        return launch

    def _choice(self, kind: Hashable, count: int) -> _Choice:
        found = self._choices.get((kind, count))
        if found is None:
            name = f"autotune {self._runtime.hardware()} {kind!r} {count}"
            key = hashlib.sha256(name.encode()).hexdigest()
            self._choices.put((kind, count), found := _Choice(key, self._disk.get(key)))
        return found

    def _fastest(self, launches: Sequence[Launch], *arguments: Any) -> int:
        def seconds(launch: Launch) -> float:
            self._runtime.read(())
            start = time.perf_counter()
            for _ in range(_REPEATS):
                launch(*arguments)
            self._runtime.read(())
            return time.perf_counter() - start

        times = [min(seconds(each) for _ in range(_TRIALS)) for each in launches]
        return next(i for i, each in enumerate(times) if each * _LEAST_GAIN <= min(times))
