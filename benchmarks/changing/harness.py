"""Times a workload round by round, in turn with what it is compared to."""

import statistics
import time
from collections.abc import Iterable
from typing import NamedTuple


class Comparison(NamedTuple):
    peer: str
    rounds: Iterable[tuple[float, float]]
    """Ingle's seconds and the peer's."""
    warm_ups: int = 0
    """So many rounds come first and don't count."""


def seconds(function, wait):
    wait()
    start = time.perf_counter()
    result = function()
    wait()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def summary(comparison):
    ours, theirs = zip(*list(comparison.rounds)[comparison.warm_ups :], strict=True)
    return {
        "peer": comparison.peer,
        "median": statistics.median(ours),
        "peer_median": statistics.median(theirs),
        "ratio": statistics.median(a / b for a, b in zip(ours, theirs, strict=True)),
        "ratio_of_totals": sum(ours) / sum(theirs),
    }


def report(name, found):
    print(
        f"{name:<14}{found['median'] * 1e3:10.3f} ms{found['ratio']:8.2f}x {found['peer']}"
        f" ({found['peer_median'] * 1e3:.3f} ms); in total {found['ratio_of_totals']:.2f}x",
        flush=True,
    )
