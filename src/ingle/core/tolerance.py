"""How close two numbers must be to count as the same."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError
from ingle.core.shapes import check_reals


@dataclass(frozen=True)
class Tolerance:
    """Two numbers agree if equal, both NaN, or `|x - y| < max(abs, rel * max(|x|, |y|))`."""

    rel: float = 5e-3
    abs: float = 1e-5

    def __post_init__(self) -> None:
        check_reals("Tolerance", rel=self.rel, abs=self.abs)
        if not (0 <= self.rel <= 1 and self.abs >= 0):
            raise ArgumentError(
                f"Tolerance: needs 0 <= rel <= 1 and abs >= 0, not {self.rel} and {self.abs}"
            )

    @classmethod
    def exact(cls) -> Tolerance:
        return cls(0.0, 0.0)

    @classmethod
    def relative(cls, rel: float) -> Tolerance:
        return cls(rel, 0.0)

    @classmethod
    def absolute(cls, abs: float) -> Tolerance:
        return cls(0.0, abs)

    def accepts(self, x: Any, y: Any) -> Array:
        """For each pair of elements, whether they agree."""
        x, y = np.broadcast_arrays(x, y)
        shape, both_whole = x.shape, x.dtype.kind in "iu" and y.dtype.kind in "iu"
        x, y = (_widened(each.ravel(), both_whole) for each in (x, y))
        with np.errstate(all="ignore"):
            allowed = np.maximum(self.abs, self.rel * np.maximum(np.abs(x), np.abs(y)))
            agree = (x == y) | ((x != x) & (y != y)) | (np.abs(x - y) < allowed)
        return np.asarray(agree, bool).reshape(shape)


def _widened(x: Array, whole: bool) -> Array:
    if whole and x.itemsize == 8:
        return x.astype(object)  # A float64 would round them.
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
