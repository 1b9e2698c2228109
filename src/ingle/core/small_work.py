"""The work that NumPy does on the spot, on `cpu`: how much, and with which bits."""

from __future__ import annotations

import math

from ingle.core.cache import cached
from ingle.core.dtypes import Array
from ingle.core.shapes import Shape

MOST = 1 << 16
"""Up to so many elements, NumPy runs an op in about the time that queueing and launching take."""
LONGEST_DOT, _MOST_WITH_A_VECTOR, _MOST_PRODUCTS = 10_000, 460_000, 1 << 18
"""Past these, NumPy's BLAS wakes threads of its own, which then spin on our workers' cores."""


def is_a_small_product(x: Array, y: Array, is_transposed: bool = False) -> bool:
    """Whether `x @ y` stays on one thread, and has few elements."""
    if y.ndim == 1:
        return x.size <= (LONGEST_DOT if x.ndim == 1 else _MOST_WITH_A_VECTOR)
    if x.ndim == 1 and y.ndim == 2:
        return y.size <= _MOST_WITH_A_VECTOR
    if x.ndim == 0 or y.ndim == 0:
        return False
    size = y.shape[0 if is_transposed else -1] * (x.shape[-2] if x.ndim > 1 else 1)
    if x.ndim > 2 or y.ndim > 2:
        size *= broadcast_size(x.shape[:-2], y.shape[:-2])
    return bool(size <= MOST and size * x.shape[-1] <= _MOST_PRODUCTS)


@cached
def broadcast_size(*shapes: Shape) -> int:
    """At least the result's size. If the shapes don't broadcast, NumPy will say so."""
    longest = max(map(len, shapes))
    return math.prod(map(max, *[(1,) * (longest - len(each)) + each for each in (*shapes, ())]))
