"""For `direct_ufuncs`: what computes a ufunc on NumPy's arrays, with the bits of a kernel."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ingle.core.dtypes import as_dtype
from ingle.core.errors import IngleError
from ingle.ir import ops
from ingle.ir.op import Op, Spec
from ingle.numpy.blocks import short_path_for
from ingle.numpy.defaults import NARROW, PROMOTION_TABLES
from ingle.numpy.direct import ALL, INTEGERS, NUMBERS, REAL
from ingle.tensor.short_path import SHORT_TABLES

_EXACT = {
    ALL: "add subtract negative positive conjugate equal not_equal",
    REAL: """multiply divide sqrt absolute square less less_equal greater greater_equal
        logical_and logical_or logical_xor logical_not isnan isinf isfinite""",
    INTEGERS: """floor_divide remainder minimum maximum bitwise_and bitwise_or bitwise_xor invert
        left_shift right_shift""",
    "fd": "floor ceil trunc rint fabs copysign signbit",
}
EXACT = {getattr(np, name): codes for codes, names in _EXACT.items() for name in names.split()}
"""For each ufunc, the dtypes in which IEEE 754 or integer arithmetic fixes its result."""

_SIMPLER_POWERS = (2, 3, 0.5, -1)
"""`power` has other ways for these exponents."""


class Loops:
    """One ufunc's functions, or `None`, by an array's dtype and then the other operand's kind.

    A kind is a dtype, or a number's type. `op` is all that the ufunc runs on floats, if it has one.
    """

    def __init__(self, function: np.ufunc, op: Op | None) -> None:
        self.function, self._op = function, op
        self.forward: dict[Any, Any] = {}
        self.reflected: dict[Any, Any] = {}
        for tables in (PROMOTION_TABLES, SHORT_TABLES):
            tables += self.forward, self.reflected

    def of_one(self, dtype: np.dtype[Any]) -> Any:
        found = self.forward[dtype] = self._choose(dtype)
        return found

    def of_two(self, dtype: np.dtype[Any], kind: Any, is_reflected: bool) -> Any:
        if not isinstance(kind, np.dtype) and kind not in NUMBERS:
            return None
        found = self._choose(kind, dtype) if is_reflected else self._choose(dtype, kind)
        (self.reflected if is_reflected else self.forward).setdefault(dtype, {})[kind] = found
        return found

    def _choose(self, *kinds: Any) -> Any:
        function = self.function
        if NARROW or (function not in EXACT and self._op is None):
            return None
        weak = [any(kind is each for each in (int, float, complex)) for kind in kinds]
        given = [x if is_weak else np.dtype(x) for x, is_weak in zip(kinds, weak, strict=True)]
        try:
            loop = function.resolve_dtypes((*given, None))
        except TypeError:
            return None
        codes = {each.char for each in loop[:-1]}
        if codes <= set(EXACT.get(function, "")):
            return function
        if self._op is None or not codes <= set("fdFD"):
            return None
        try:
            call = self._op.call(*[Spec((2,), as_dtype(each)) for each in loop[:-1]])
        except IngleError:
            return None
        found = short_path_for(loop[0]).function(call)
        return functools.partial(_power, found) if found and self._op is ops.pow_ else found


def _power(general: Any, x: Any, y: Any) -> Any:
    return None if type(y) is not np.ndarray and y in _SIMPLER_POWERS else general(x, y)
