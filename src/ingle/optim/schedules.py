"""Learning rates as functions of the number of steps taken. Pass one as an optimizer's `lr`."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ingle.core.errors import ArgumentError

__all__ = ["Schedule", "cosine", "exponential", "linear", "milestones", "step_decay", "warmup"]

Schedule: TypeAlias = Callable[[int], float]


class _Schedule:
    """A function of the step. It is pickled as the call that made it."""

    def __init__(self, rate: Schedule, maker: Callable[..., Schedule], *arguments: Any) -> None:
        self._rate, self._call = rate, (maker, arguments)

    def __call__(self, step: int) -> float:
        return self._rate(step)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _check_steps(schedule: str, steps: int) -> None:
    if not steps >= 1:
        raise ArgumentError(f"{schedule}: needs at least 1 step, not {steps}")


def linear(start: float, steps: int, end: float = 0.0) -> Schedule:
    """A straight line from `start` to `end`, which it reaches after `steps`, and keeps."""
    _check_steps("linear", steps)

    def rate(step: int) -> float:
        return end + (start - end) * (1 - min(step / steps, 1))

    return _Schedule(rate, linear, start, steps, end)


def cosine(start: float, steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from `start` to `end`, which it reaches after `steps`, and keeps."""
    _check_steps("cosine", steps)

    def rate(step: int) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

    return _Schedule(rate, cosine, start, steps, end)


def exponential(start: float, gamma: float) -> Schedule:
    """`start`, multiplied by `gamma` at every step."""
    return step_decay(start, 1, gamma)


def step_decay(start: float, every: int, gamma: float = 0.1) -> Schedule:
    """`start`, multiplied by `gamma` after each `every` steps."""
    _check_steps("step_decay", every)
    return _Schedule(lambda step: start * gamma ** (step // every), step_decay, start, every, gamma)


def milestones(start: float, steps: Sequence[int], gamma: float = 0.1) -> Schedule:
    """`start`, multiplied by `gamma` at each of `steps`."""
    steps = sorted(steps)

    def rate(step: int) -> float:
        return start * gamma ** bisect.bisect_right(steps, step)

    return _Schedule(rate, milestones, start, steps, gamma)


def warmup(then: float | Schedule, steps: int) -> Schedule:
    """A straight rise over `steps` to the first rate of `then`, which takes over from there."""
    if not steps >= 0:
        raise ArgumentError(f"warmup: the steps can't be negative, got {steps}")
    after = then if callable(then) else linear(then, 1, then)

    def rate(step: int) -> float:
        return after(0) * (step + 1) / steps if step < steps else after(step - steps)

    return _Schedule(rate, warmup, then, steps)
