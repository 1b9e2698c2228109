"""Gradients by finite differences of a case's reference, in double precision."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ingle.core.dtypes import Array
from ingle.testing.cases import Case
from ingle.testing.inputs import widened

_STEP = 1e-6
_EACH_ELEMENT_UP_TO = 48
_RANDOM_DIRECTIONS = 12


def directions(size: int) -> Array:
    """Rows to differentiate along: each element of a small input, or else a few mixtures."""
    if size <= _EACH_ELEMENT_UP_TO:
        return np.eye(size)
    return np.random.default_rng(size).uniform(-1, 1, (_RANDOM_DIRECTIONS, size))


def slopes(case: Case, position: int, weights: Sequence[Array | None]) -> Array:
    """How the results' weighted sum changes along each direction of one input."""
    arrays = [widened(each) for each in case.arrays]
    centre = arrays[position]

    def results(offset: Array) -> list[Array]:
        arrays[position] = np.asarray(centre + offset.reshape(centre.shape))
        return case.expected(arrays)

    def slope(direction: Array) -> float:
        ends = zip(results(direction * _STEP), results(direction * -_STEP), weights, strict=True)
        changes = ((_change(below, above) * w).sum() for above, below, w in ends if w is not None)
        return float(sum(changes)) / (2 * _STEP)

    return np.array([slope(direction) for direction in directions(centre.size)])


def _change(before: Array, after: Array) -> Array:
    """An infinity that stays put hasn't changed."""
    return np.subtract(after, before, out=np.zeros_like(after), where=after != before)
