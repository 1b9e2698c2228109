"""Learning rates as functions of the number of steps taken. Pass one as an optimizer's `lr`."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ingle.core.errors import ArgumentError

__all__ = ["Schedule", "cosine", "exponential", "linear", "milestones", "step_decay", "warmup"]

Schedule: TypeAlias = Callable[[int], float]


def _check_steps(schedule: str, steps: int) -> None:
    if not steps >= 1:
        raise ArgumentError(f"{schedule}: needs at least 1 step, not {steps}")


def linear(start: float, steps: int, end: float = 0.0) -> Schedule:
    """A straight line from `start` to `end`, which it reaches after `steps`, and keeps."""
    _check_steps("linear", steps)
    return partial(_linear, start, steps, end)


def cosine(start: float, steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from `start` to `end`, which it reaches after `steps`, and keeps."""
    _check_steps("cosine", steps)
    return partial(_cosine, start, steps, end)


def exponential(start: float, gamma: float) -> Schedule:
    """`start`, multiplied by `gamma` at every step."""
    return step_decay(start, 1, gamma)


def step_decay(start: float, every: int, gamma: float = 0.1) -> Schedule:
    """`start`, multiplied by `gamma` after each `every` steps."""
    _check_steps("step_decay", every)
    return partial(_step_decay, start, every, gamma)


def milestones(start: float, steps: Sequence[int], gamma: float = 0.1) -> Schedule:
    """`start`, multiplied by `gamma` at each of `steps`."""
    return partial(_milestones, start, sorted(steps), gamma)


def warmup(then: float | Schedule, steps: int) -> Schedule:
    """A straight rise over `steps` to the first rate of `then`, which takes over from there."""
    if not steps >= 0:
        raise ArgumentError(f"warmup: the steps can't be negative, got {steps}")
    return partial(_warmup, then if callable(then) else linear(then, 1, then), steps)


# Pickled schedules name the functions below, so their names and arguments must stay.


def _linear(start: float, steps: int, end: float, step: int) -> float:
    return end + (start - end) * (1 - min(step / steps, 1))


def _cosine(start: float, steps: int, end: float, step: int) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def _step_decay(start: float, every: int, gamma: float, step: int) -> float:
    return start * gamma ** (step // every)


def _milestones(start: float, steps: Sequence[int], gamma: float, step: int) -> float:
    return start * gamma ** bisect.bisect_right(steps, step)


def _warmup(then: Schedule, steps: int, step: int) -> float:
    return then(0) * (step + 1) / steps if step < steps else then(step - steps)
