"""Special functions, against SciPy, and the elementwise functions that are made of others."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import edges, given, tensor
from ingle.testing.row import (
    FLOATS,
    INTEGERS,
    REAL,
    BadCall,
    Row,
    Sample,
    call,
    derived,
    point,
    refuses,
)


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)


def _special(name: str, samples: list[Sample], *bad_calls: BadCall, **traits: Any) -> Row:
    traits = {"reference": _scipy(name), "requires": ["scipy"], **traits}
    return like_numpy(name, samples, FLOATS, *bad_calls, elementwise=True, **traits)


def _curve(name: str, low: float = -2, high: float = 2, **traits: Any) -> Row:
    """The smooth sample has the shape of the edges, so one kernel serves both."""
    samples = [call(edges()), call(tensor(27, low=low, high=high))]
    return _special(name, samples, **traits)


def _lgamma(x: Any) -> Any:
    return np.where(x == -math.inf, math.inf, _scipy("gammaln")(x))


def _logit(x: Any, eps: float | None = None) -> Any:
    return _scipy("logit")(x if eps is None else np.clip(x, eps, 1 - eps))


def _sinc(x: Any) -> Any:
    """NumPy rounds `pi * x`, and so misses the zeros."""
    whole = np.round(x)
    return np.where(x == 0, 1, np.sin(np.pi * (x - whole)) * (1 - whole % 2 * 2) / np.pi / x)


def _bessel(name: str) -> Callable[..., Any]:
    """SciPy gives NaN at the infinities."""
    return lambda x: _scipy(name)(np.clip(x, -1e4, 1e4))


def _round(x: Any, decimals: int) -> Any:
    """Python rounds integers exactly, and NumPy overflows for the greatest floats."""
    if x.dtype.kind in "iu":
        exact = [round(each, decimals) % 2**64 for each in x.ravel().tolist()]
        return np.array(exact, np.uint64).astype(x.dtype).reshape(x.shape)
    return np.where(np.abs(x) < 1e30, np.round(x, decimals), x)


def _lerp(start: Any, end: Any, weight: Any) -> Any:
    gap = end - start
    return np.where(abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap)


_COMPLEX = tensor(3).of(dtypes.complex64)
_POSITIVE = tensor(27, low=0.2, high=12)
_TENTHS = given([0.25, 0.75, -0.125, 1.26, -0.04, 149, 150, 250, 1e30, math.inf, math.nan])

ROWS = derived(
    _curve("erfc", -2, 5),
    _curve("lgamma", 2.5, 12, reference=_lgamma),  # SciPy loses digits near the zeros at 1 and 2.
    _curve("digamma", 0.2, 12),
    _special(
        "polygamma",
        [call(1, _POSITIVE), call(2, _POSITIVE).optional()],
        refuses(ArgumentError, "at most 20", 21, _POSITIVE),
    ),
    _special(
        "xlogy",
        [call(edges(1), edges()), call(tensor(3, 7), tensor(7, low=0.1))],
        refuses(DTypeError, "xlogy: needs float", _COMPLEX, 2),
        points=[point(call(given([0, 0, 0]), given([0, -1, 2])), [0, 0, math.log(2)], 0)],
    ),
    _special(
        "logit",
        [
            call(edges()),
            call(tensor(27, low=0.05, high=0.95)),
            call(edges(), eps=0.125).optional(),
        ],
        refuses(ArgumentError, "eps", tensor(3), eps=0.6),
        reference=_logit,
        points=[point(call(given([0, 0.5, 1]), eps=2**-30), [0, 4, 0])],
    ),
    _curve(
        "sinc",
        reference=_sinc,
        requires=(),
        points=[point(call(given([0, 1e-6])), [0, -(math.pi**2) / 3e6])],
    ),
    _curve("i0", -12, 12, reference=_bessel("i0")),
    _curve("i1", -12, 12, reference=_bessel("i1")),
    _curve("rsqrt", 0.1, reference=lambda x: 1 / np.sqrt(x), requires=()),
    like_numpy(
        "fmod",
        [call(edges(1), edges()), call(tensor(3, 7), tensor(7, low=0.5))],
        REAL,
        exact=True,
        signed_zeros=True,
        elementwise=True,
    ),
    like_numpy(
        "lerp",
        [call(tensor(3, 7), tensor(7), tensor(3, 1)), call(tensor(9), tensor(9), 1 - 2**-13)],
        FLOATS,
        refuses(ShapeError, "broadcast", tensor(2), tensor(3), 0.5),
        reference=_lerp,
    ),
    like_numpy(
        "round to decimals",
        [
            call(_TENTHS, 1).only(FLOATS),
            call(edges(), -1).only(INTEGERS),
            call(_TENTHS, -2).only(FLOATS),
            call(tensor(9), 2).only(INTEGERS),
        ],
        REAL,
        refuses(TypeError, "decimals", tensor(3), 0.5),
        reference=_round,
        elementwise=True,
        signed_zeros=True,
    ),
)
