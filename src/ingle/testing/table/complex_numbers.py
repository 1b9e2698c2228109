"""The elementwise functions on complex numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import DTypeError
from ingle.tensor.tensor import Tensor
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import edges, given, mask, tensor
from ingle.testing.row import COMPLEX, NUMERIC, Row, Sample, call, refuses

_PARTS = (0.0, -0.0, 1e-3, 0.5, -0.5, 2.0, -2.0, 30.0, -30.0)
_FINITE = given([complex(a, b) for a in _PARTS for b in _PARTS])
"""Both sides of every branch cut."""
_HUGE = given([complex(a, b) for a in (3e38, -1e20, 1e-30) for b in (3e38, -1e20, 1e-30)])
_NEAR_ZERO = tensor(9, low=-1e-9, high=1e-9)


def _row(
    name: str, samples: Sequence[Sample], reference: Callable[..., Any] | None = None, **traits: Any
) -> Row:
    function, reference = getattr(ingle, name), reference or getattr(np, name)
    traits |= {"elementwise": True, "differentiable": False}
    return Row(f"complex {name}", function, reference, samples, COMPLEX, **traits)


def _joined(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imag)), complex)
    result.real, result.imag = real, imag
    return result


def _log1p(z: Array) -> Array:
    """NumPy's loses the digits of small numbers, and the side of the branch cut."""
    series = sum((-z) ** n / -n for n in range(1, 9))
    return np.where(np.abs(z) < 0.01, series, np.log(_joined(z.real + 1, z.imag)))


_ORDINARY = [call(_FINITE), call(tensor(37))]
_PAIRS = [call(tensor(3, 7), tensor(7)), call(tensor(5), 2 - 1j), call(0.5, tensor(5)).optional()]
_WIDE_RANGE = "abs log log2 log10 asin acos atan asinh acosh atanh"
_ILL_CONDITIONED = "A rounding of y changes the result by |y log x| times as much."

ROWS = [
    *(like_numpy(name, [call(edges())], NUMERIC, exact=True) for name in ("real", "imag", "conj")),
    like_numpy(
        "to_complex",
        [call(edges(1), edges()), call(tensor(3), 2)],
        (dtypes.float32, dtypes.float64),
        refuses(DTypeError, "complex64", tensor(3).of(dtypes.complex64), 1),
        reference=_joined,
        exact=True,
        differentiable=False,
    ),
    *(_row(name, [call(edges())], exact=True) for name in ("real", "imag", "negative", "round")),
    *(_row(name, [call(edges())]) for name in ("isnan", "isinf", "isfinite", "angle")),
    *(_row(name, _ORDINARY) for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")),
    *(_row(name, [*_ORDINARY, call(_HUGE)]) for name in _WIDE_RANGE.split()),
    _row("sqrt", [call(edges()), *_ORDINARY, call(_HUGE)]),
    *(_row(name, _ORDINARY[1:]) for name in ("sign", "square", "reciprocal")),
    _row("expm1", [*_ORDINARY, call(_NEAR_ZERO)]),
    _row("log1p", [*_ORDINARY, call(_NEAR_ZERO)], _log1p),
    *(_row(name, _PAIRS) for name in ("add", "subtract", "multiply", "divide")),
    _row(
        "pow",
        [*_PAIRS, call(given([0, 0, 2]), given([0, 2, 0]))],
        excused=dict.fromkeys(("offset", "large", "small"), _ILL_CONDITIONED),
    ),
    *(_row(name, [call(edges(1), edges())]) for name in ("equal", "not_equal")),
    _row("where", [call(mask(3, 1), tensor(5), 1j)], exact=True),
    Row("complex var", ingle.var, np.var, [call(tensor(3, 7), axis=1)], COMPLEX),
]


def _of_real_parts(name: str) -> Row:
    """A complex function between real inputs and outputs, so that its gradient can be checked."""

    def function(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        result = getattr(ingle, name)(ingle.to_complex(a, b))
        return ingle.real(result), ingle.imag(result + 0j)

    def reference(a: Array, b: Array) -> tuple[Array, Array]:
        result = getattr(np, name)(_joined(a, b))
        return result.real, result.imag

    parts = (dtypes.float32, dtypes.float64)
    samples, excused = [call(tensor(9), tensor(9))], {}
    if name in ("sqrt", "asin", "asinh"):
        excused = {"singular gradient": "There is no derivative on a branch cut or at its end."}
    if name in ("prod", "cumulative_prod"):
        excused = {"infinity": "Which parts are NaN depends on the order of the products."}
    return Row(f"parts of {name}", function, reference, samples, parts, excused=excused)


_DIFFERENTIATED = "abs conj angle sign sqrt exp log tanh asin acosh asinh prod cumulative_prod var"
ROWS += map(_of_real_parts, _DIFFERENTIATED.split())
