"""Extreme inputs for every row, made by changing the values of its ordinary cases.

Shapes stay as they are, so a fusing device runs the kernels that it has already compiled.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array, DType
from ingle.testing.cases import Case, cases, is_exhaustive
from ingle.testing.row import Row

KINDS = ("offset", "infinity", "nan", "large", "small", "singular", "integers")


@dataclass(frozen=True)
class Change:
    """One way to make an input extreme."""

    kind: str
    label: str
    apply: Callable[[Array], Array]
    rounds: bool = False
    """The result may be off by as much as rounding the inputs would move it."""

    @property
    def dtype(self) -> DType:
        return dtypes.int64 if self.kind == "integers" else dtypes.float32


def _with_one(value: float, position: int) -> Callable[[Array], Array]:
    def change(x: Array) -> Array:
        changed = x.copy()
        changed.flat[position] = value
        return changed

    return change


def _plus(offset: int) -> Callable[[Array], Array]:
    return lambda x: np.minimum(x, np.iinfo(x.dtype).max - offset) + offset


_CHANGES = (
    Change("offset", "+ 1000", lambda x: x + 1000, rounds=True),
    # The offset absorbs the values. Sums of a power of two are exact, so no error is excused.
    Change("offset", "- 2**30", lambda x: x - 2**30),
    # The positions keep a sorted input sorted.
    Change("infinity", "ending in inf", _with_one(math.inf, -1)),
    Change("infinity", "starting with -inf", _with_one(-math.inf, 0)),
    Change("nan", "ending in NaN", _with_one(math.nan, -1)),
    # Their squares are beyond float32.
    Change("large", "* 2**70", lambda x: x * 2.0**70, rounds=True),
    Change("small", "* 2**-80", lambda x: x * 2.0**-80, rounds=True),
    Change("singular", "set to 0", np.zeros_like),
    Change("singular", "set to 1", np.ones_like),
    Change("integers", "+ 1700000001", _plus(1700000001)),
    Change("integers", "+ 2**62 + 1", _plus(2**62 + 1)),
)


@dataclass(frozen=True)
class Extreme:
    """An ordinary case, with some of its inputs changed."""

    ordinary: Case
    change: Change
    positions: tuple[int, ...]

    @functools.cached_property
    def case(self) -> Case:
        inputs = list(self.ordinary.inputs)
        for i, array in enumerate(self.ordinary.arrays):
            if i in self.positions:
                label = f"{inputs[i].label} {self.change.label}"
                inputs[i] = replace(inputs[i].holding(self._changed(array)), label=label)
            else:
                inputs[i] = inputs[i].holding(array)
        return self.ordinary.with_inputs(inputs)

    def _changed(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.change.apply(array), array.dtype)


def _changeable(case: Case) -> tuple[int, ...]:
    return tuple(i for i, x in enumerate(case.arrays) if x.dtype == case.dtype.numpy and x.size)


def _ordinary_cases(row: Row, dtype: DType, exhaustive: bool) -> list[Case]:
    if dtype is dtypes.float32 and dtype not in row.dtypes:
        dtype = dtypes.complex64
    found = [case for case in cases(row, True) if case.dtype is dtype and _changeable(case)]
    # Smooth cases have gradients to check, and the others are often extreme already.
    smooth = [case for case in found if case.is_smooth and not case.sample.is_optional]
    return found if exhaustive else (smooth or found)[:1]


@cached  # So that all devices share each case's reference.
def _extremes(row: Row, exhaustive: bool) -> list[Extreme]:
    ordinary = {
        dtype: _ordinary_cases(row, dtype, exhaustive) for dtype in (dtypes.float32, dtypes.int64)
    }
    found = []
    for change in _CHANGES:
        for case in ordinary[change.dtype]:
            spared = [dict(each.excused) for each in case.inputs]
            every = tuple(i for i in _changeable(case) if change.kind not in spared[i])
            alone = [(i,) for i in (every if exhaustive else every[:2])]
            chosen = dict.fromkeys([*alone, every] if every else [])
            found += [Extreme(case, change, each) for each in chosen]
    return found


def extremes(
    row: Row, kinds: Sequence[str] = KINDS, exhaustive: bool | None = None
) -> list[Extreme]:
    """A row's extreme cases: from its first smooth sample, or from all of them.

    Each change is made to the inputs one at a time, and then to all at once.
    """
    known = {*KINDS, *(f"{kind} gradient" for kind in KINDS)}
    if unknown := {*kinds, *row.excused} - known:
        raise AssertionError(f"{row}: {sorted(unknown)} aren't among the kinds {KINDS}")
    wanted = set(kinds) - set(row.excused)
    return [x for x in _extremes(row, is_exhaustive(exhaustive)) if x.change.kind in wanted]
