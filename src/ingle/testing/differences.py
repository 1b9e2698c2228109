"""Gradients by finite differences of a case's reference, in double precision."""

from __future__ import annotations

import numpy as np

from ingle.core.cache import cached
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


def weights(case: Case) -> list[Array | None]:
    """For each float result, the factors of its elements in the sum that is differentiated."""
    rng, dtype = np.random.default_rng(0), case.dtype.numpy
    return [
        np.asarray(rng.uniform(0.5, 1.5, x.shape), dtype) if x.dtype.kind == "f" else None
        for x in case.expected()
    ]


@cached  # Every device and harness needs the same ones.
def slopes(case: Case, position: int) -> Array:
    """How the results' weighted sum changes along each direction of one input."""
    arrays = [widened(each) for each in case.arrays]
    centre, factors = arrays[position], weights(case)

    def results(offset: Array) -> list[Array]:
        arrays[position] = np.asarray(centre + offset.reshape(centre.shape))
        return case.expected(arrays)

    def slope(direction: Array) -> float:
        ends = zip(results(direction * _STEP), results(direction * -_STEP), factors, strict=True)
        changes = ((_change(below, above) * w).sum() for above, below, w in ends if w is not None)
        return float(sum(changes)) / (2 * _STEP)

    return np.array([slope(direction) for direction in directions(centre.size)])


def _change(before: Array, after: Array) -> Array:
    """An infinity that stays put hasn't changed."""
    return np.subtract(after, before, out=np.zeros_like(after), where=after != before)
