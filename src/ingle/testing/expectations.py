"""What an extreme case must give, in values and in gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.dtypes import Array
from ingle.core.host_data import convert
from ingle.device.device import Device
from ingle.functions.creation import asarray
from ingle.testing import differences
from ingle.testing.cases import Case
from ingle.testing.extremes import Extreme
from ingle.testing.inputs import widened

_EPSILON = float(np.finfo(np.float32).eps)
_REFERENCE_EPSILON = float(np.finfo(np.float64).eps)
_REFUSALS = (ValueError, IndexError, RuntimeError)
_SCALES = ("offset", "large", "small")
_STEP = 1e-6
_PROBES = 4
_for_all_devices = functools.partial(cached, capacity=2**15)
"""References are slow and the same for every device. This holds those of the exhaustive run."""


class Expected(NamedTuple):
    values: Array
    allowance: Array | float = 0.0
    """An absolute error on top of the usual tolerance; infinite where anything goes."""
    limit: Array | None = None
    """The values as any infinite inputs are approached, which may stand in for NaN."""

    def nearest_to(self, actual: Array) -> Array:
        """Of the answers that are right, those most like `actual`."""
        values = self.values
        if self.limit is None or values.dtype.kind not in "fc" or values.shape != actual.shape:
            return values
        if values.dtype.kind == "f" and self.limit is values:
            return values  # No input is infinite, so NaN must be NaN.
        # Which parts of a complex infinity are NaN depends on the order of the arithmetic.
        is_open = np.isnan(values) if values.dtype.kind == "f" else ~_is_finite(values)
        return np.where(is_open, np.where(np.isfinite(actual), self.limit, actual), values)


def _sensitivity(
    case: Case, function: Callable[[list[Array]], Sequence[Array]], epsilon: float
) -> list[float]:
    """How far each result of `function` moves when the inputs move by a few `epsilon`s."""
    rng, arrays = np.random.default_rng(0), [widened(x) for x in case.arrays]

    def nudged(x: Array) -> Array:
        factors = 1 + 4 * epsilon * rng.uniform(-1, 1, x.shape)
        return np.asarray(x * factors) if x.dtype.kind in "fc" else x

    trials = [function(arrays), *(function([nudged(x) for x in arrays]) for _ in range(2))]
    return [
        max(greatest(x - at) if at.dtype.kind in "fc" and x.shape == at.shape else 0 for x in near)
        for at, *near in zip(*trials, strict=True)
    ]


def greatest(x: Array) -> float:
    """The greatest finite magnitude."""
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


@_for_all_devices
@np.errstate(all="ignore")
def expected_values(extreme: Extreme) -> list[Expected] | None:
    """The reference's results; `None` if it refuses the inputs, or they have no float32 answer."""
    case, kind, is_local = extreme.case, extreme.change.kind, extreme.case.row.elementwise
    try:
        results = case.expected()
        allowances = [0.0] * len(results)
        if kind in _SCALES and not is_local:
            if not all((_is_finite(x) == np.isfinite(x)).all() for x in results):
                return None  # A total that overflows may do so either way, or both.
            epsilon = _EPSILON if extreme.change.rounds else _REFERENCE_EPSILON
            allowances = _sensitivity(case, case.expected, epsilon)
    except _REFUSALS:
        return None
    if kind == "infinity":
        limits = case.expected([_nearly(widened(x)) for x in case.arrays])
        return [Expected(x, 0.0, limit) for x, limit in zip(results, limits, strict=True)]
    if kind == "singular" and not is_local:  # Terms of size 1 may cancel to 0.
        allowances = [4 * _EPSILON] * len(results)
    return [Expected(x, each, x) for x, each in zip(results, allowances, strict=True)]


def _nearly(x: Array) -> Array:
    """A huge number in place of each infinity."""
    if x.dtype.kind not in "fc":
        return x
    return np.where(np.isinf(x), np.sign(x.real) * 1e100, x).astype(x.dtype)


def _is_finite(x: Array) -> Array:
    """Whether each element is finite once it is rounded to float32."""
    return np.asarray(np.isfinite(convert(x, dtypes.complex64)))


@_for_all_devices
def weights(extreme: Extreme) -> list[Array | None]:
    """The factors of the results in the sum that is differentiated: 0 for any that isn't finite."""
    pairs = zip(differences.weights(extreme.case), extreme.case.expected(), strict=True)
    return [None if w is None else np.asarray(w * _is_finite(x)) for w, x in pairs]


def _in_double(case: Case, arrays: Sequence[Array], factors: Sequence[Array | None]) -> list[Array]:
    device = Device.ndarray().autodiff()
    tensors = [asarray(widened(each), device=device) for each in arrays]
    return [g.numpy() for g in case.gradients(tensors, device, factors)]


def _changes(case: Case, i: int, at: int, step: float) -> list[Array]:
    """How the results change when one element of input `i` does."""
    arrays = [widened(each) for each in case.arrays]
    arrays[i].flat[at] += step
    try:
        ends = zip(case.expected(arrays), _results(case), strict=True)
        return [np.asarray(a.reshape(b.shape) - b) if a.dtype.kind == "f" else b for a, b in ends]
    except _REFUSALS:  # The edge of the domain, or the results have changed shape.
        return [np.full(x.shape, np.nan) for x in _results(case)]


def _slope(extreme: Extreme, i: int, at: int, step: float) -> float:
    """The one-sided slope of the weighted results."""
    pairs = zip(_changes(extreme.case, i, at, step), weights(extreme), strict=True)
    return float(sum((x * w)[w != 0].sum() for x, w in pairs if w is not None)) / step


def _feeds_only_finite(extreme: Extreme, i: int, at: int) -> bool:
    """Whether an element has a part in the results, but in none that is infinite or NaN."""
    factors = weights(extreme)
    if all(w is None or w.all() for w in factors):
        return True
    moves = [
        (x[w == 0].any(), x.any())
        for step in (-4, 4)
        for x, w in zip(_changes(extreme.ordinary, i, at, step), factors, strict=True)
        if w is not None
    ]
    return any(some for _, some in moves) and not any(lost for lost, _ in moves)


_results = cached(Case.expected, 4)


def _by_differences(extreme: Extreme, i: int) -> Expected:
    """Slopes along a few elements. At a kink or a jump, any finite gradient will do."""
    x = extreme.case.arrays[i]
    values, allowance = np.zeros(x.shape), np.full(x.shape, np.inf)
    for at in {*np.linspace(0, x.size - 1, min(x.size, _PROBES), dtype=int).tolist()}:
        if np.isnan(x.flat[at]) or not _feeds_only_finite(extreme, i, at):
            continue
        below, above = (_slope(extreme, i, at, step) for step in (-_STEP, _STEP))
        if np.isfinite(below + above):
            gap = abs(above - below)
            is_smooth = gap < 1e-3 * max(abs(above), 1) and abs(above) * _STEP < 1e-2
            values.flat[at] = (below + above) / 2 if is_smooth else 0
            allowance.flat[at] = gap + 1e-5 if is_smooth else np.finfo(np.float32).max
    return Expected(values, allowance)


@_for_all_devices
@np.errstate(all="ignore")
def expected_gradients(extreme: Extreme) -> list[Expected]:
    """The gradient for each tracked input."""
    case, factors = extreme.case, weights(extreme)
    if extreme.change.kind not in _SCALES:
        return [_by_differences(extreme, i) for i in case.tracked]
    # No step suits every function at these scales. But the ordinary cases have checked the
    # gradient rules, and double precision has the range and the digits to run them here.
    exact = _in_double(case, case.arrays, factors)
    if any(w is not None and not w.all() for w in factors):
        return [Expected(g, np.inf) for g in exact]
    moved = [0.0] * len(exact)
    if extreme.change.rounds and not case.row.elementwise:
        moved = _sensitivity(case, lambda arrays: _in_double(case, arrays, factors), _EPSILON)
    height = max(greatest(x) for x in _results(case) if x.dtype.kind == "f")
    found = []
    for i, g, allowance in zip(case.tracked, exact, moved, strict=True):
        typical = min(0.1, height / (greatest(case.arrays[i]) or 1))  # For terms that cancel.
        found.append(Expected(g, np.where(_is_finite(g), allowance + 1e-4 * typical, np.inf)))
    return found
