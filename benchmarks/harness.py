"""Times contenders on one workload: check, warm up, alternate, and take medians."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

ROUNDS = 7
SECONDS_PER_ROUND = 0.06
WARM_UPS = 4
REST = 0.15
"""Seconds between CPU contenders, in which the last one's threads stop spinning."""


@dataclass
class Contender:
    step: Callable[[], Any]
    """Starts one iteration, and returns its result."""
    wait: Callable[[Any], None]
    read: Callable[[Any], np.ndarray]


class Entrant(NamedTuple):
    make: Callable[[], Contender]
    memory: Callable[[], int] | None = None
    """The most bytes that its library has had in use since this was last called."""


@dataclass
class Result:
    first_call: float
    next_two_calls: float = 0.0
    """`jit` records in its second call, and is ready after its third."""
    times: list[float] = field(default_factory=list)
    peak_memory: int | None = None
    """Inputs, weights and state included."""

    @property
    def median(self) -> float:
        return statistics.median(self.times)


def _timed(contender: Contender, count: int) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(count):
        result = contender.step()
    contender.wait(result)
    return (time.perf_counter() - start) / count, result


def _check(name: str, got: np.ndarray, wanted: np.ndarray, tolerance: float) -> None:
    if wanted.dtype.kind in "iu":  # Near-ties may go either way.
        error = float(np.mean(got != wanted))
    else:
        got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        error = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
    if not error <= tolerance:
        raise AssertionError(f"{name} differs from the first contender by {error:.2g}")


def compare(entrants: dict[str, Entrant], tolerance: float, on_cpu: bool) -> dict[str, Result]:
    """The first entrant is the reference. Its third result is compared, to cover updates."""
    contenders, results, counts, reference = {}, {}, {}, None
    for name, (make, memory) in entrants.items():
        others = memory and min(memory(), memory())
        contender = contenders[name] = make()
        results[name] = Result(_timed(contender, 1)[0])
        each, third = _timed(contender, 2)
        results[name].next_two_calls, values = 2 * each, contender.read(third)
        del third
        reference = values if reference is None else reference
        _check(name, values, reference, tolerance)
        if memory:
            memory()  # Tuning and compiling are over, and don't count.
            _timed(contender, 2)
            results[name].peak_memory = memory() - others
        _timed(contender, WARM_UPS)
        counts[name] = max(int(SECONDS_PER_ROUND / _timed(contender, 2)[0]), 2 if on_cpu else 8)
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            if on_cpu:
                time.sleep(REST)
            _timed(contender, 1)
            results[name].times.append(_timed(contender, counts[name])[0])
    return results
