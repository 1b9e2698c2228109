"""Descriptions of a sample's tensors, which get their values once a dtype is chosen."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.host_data import convert
from ingle.functions.dtype_info import finfo

_FLOAT_EDGES = (0.0, 1e-4, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 10.0, 100.0, math.inf)
_PART_EDGES = (0.0, 0.5, 1.0, 2.0, 1e5, math.inf)


@dataclass(frozen=True)
class Input:
    make: Callable[[np.random.Generator, DType], Array]
    """The values, given the case's dtype."""
    label: str
    smooth: bool = True
    """Whether finite differences make sense at these values."""
    tracked: bool = True
    is_strided: bool = False
    excused: tuple[tuple[str, str], ...] = ()
    """The kinds of extreme value that this input is spared, each with its reason."""

    def strided(self) -> Input:
        """The same values, as a reversed and transposed view of every other element."""
        return replace(self, is_strided=True, label=f"strided {self.label}")

    def constant(self) -> Input:
        """The same values, with no gradient checked for them."""
        return replace(self, tracked=False)

    def spared(self, *kinds: str, because: str) -> Input:
        """The same input, which keeps its ordinary values in some kinds of extreme case."""
        return replace(self, excused=(*self.excused, *((kind, because) for kind in kinds)))

    def of(self, dtype: DType) -> Input:
        """The same input in one dtype, whatever the case's."""
        make = self.make
        return replace(self, make=lambda rng, _: make(rng, dtype), label=f"{dtype} {self.label}")

    def holding(self, array: Array) -> Input:
        """The same input, with these values."""
        return replace(self, make=lambda rng, dtype: array)

    def then(self, change: Callable[[Array], Array]) -> Input:
        """The values after a function of NumPy arrays, such as one that makes them symmetric."""
        make = self.make
        return replace(
            self, make=lambda rng, dtype: _stored(change(widened(make(rng, dtype))), dtype)
        )

    def __repr__(self) -> str:
        return self.label


def widened(array: Array) -> Array:
    """Floats in double precision, as references take them."""
    kind = dtypes.as_dtype(array.dtype).kind
    return array.astype({"float": np.float64, "complex": np.complex128}.get(kind, array.dtype))


def _stored(values: Any, dtype: DType) -> Array:
    return convert(np.asarray(values), dtype)


def tensor(*shape: int, low: float = -2, high: float = 2) -> Input:
    """Random values from `low` to `high`. Integers span a few times that range."""

    def make(rng: np.random.Generator, dtype: DType) -> Array:
        if dtype.kind == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.is_integer:
            least = max(math.ceil(4 * low), dtypes.integer_range(dtype)[0])
            return _stored(rng.integers(least, max(math.ceil(4 * high), least + 1), shape), dtype)
        real, imaginary = rng.uniform(low, high, (2, *shape))
        return _stored(real + 1j * imaginary if dtype.kind == "complex" else real, dtype)

    return Input(make, f"tensor{shape}")


def ties(*shape: int) -> Input:
    """Random whole numbers from 0 to 3, so that many are equal or zero."""
    return Input(
        lambda rng, dtype: _stored(rng.integers(0, 4, shape), dtype), f"ties{shape}", smooth=False
    )


def indices(*shape: int, size: int, negative: bool = False) -> Input:
    """Random int32 positions along an axis of `size`."""
    return Input(
        lambda rng, _: rng.integers(-size * negative, size, shape, dtype=np.int32),
        f"indices{shape}",
    )


def mask(*shape: int) -> Input:
    """Random bools."""
    return tensor(*shape).of(dtypes.bool_)


def given(values: Any, dtype: DType | None = None, *, smooth: bool = False) -> Input:
    """Exactly these values, in `dtype` or else the case's."""
    smooth = smooth or (dtype is not None and not dtype.is_inexact)
    return Input(lambda _, each: _stored(values, dtype or each), f"given({values})", smooth)


def edge_values(dtype: DType) -> Array:
    """The values at which an op is most likely to be wrong."""
    if dtype.kind == "bool":
        return np.array([False, True])
    if dtype.is_integer:
        low, high = dtypes.integer_range(dtype)
        near = (0, 1, 2, 3, 7, 9, dtype.bits - 1, dtype.bits, 100, high - 1, high)
        chosen = {low, *near, *(-each for each in near if low)}
        return np.array(sorted(chosen), dtype.numpy)
    if dtype.kind == "complex":
        parts = _signed(_PART_EDGES)
        return _stored([complex(a, b) for a in parts for b in parts], dtype)
    limits = finfo(dtype)
    return _stored(_signed((*_FLOAT_EDGES, limits.tiny, limits.max)), dtype)


def _signed(magnitudes: tuple[float, ...]) -> list[float]:
    return [*magnitudes, *(-each for each in magnitudes), math.nan]


def edges(*trailing_ones: int) -> Input:
    """The edge values along the first axis. `edges(1)` beside `edges()` gives every pair."""
    return Input(lambda _, dtype: edge_values(dtype).reshape(-1, *trailing_ones), "edges", False)
