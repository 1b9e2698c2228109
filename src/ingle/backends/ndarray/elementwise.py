"""The elementwise primitives. Each builder turns a call into a NumPy function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ingle.backends.ndarray.complex_functions import COMPLEX_FUNCTIONS
from ingle.backends.ndarray.special import SPECIAL_FUNCTIONS
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.host_data import convert
from ingle.device.eager import Function
from ingle.ir.op import Call
from ingle.ir.ops import PRIMITIVES

Builder: TypeAlias = Callable[[Call], Function]

_NAMESAKES = {op.name: getattr(np, op.name, None) for op in PRIMITIVES if op.elementwise}
UFUNCS: dict[str, Function] = {name: f for name, f in _NAMESAKES.items() if isinstance(f, np.ufunc)}
UFUNCS |= {"round": np.rint, "real": np.real, "imag": np.imag, **SPECIAL_FUNCTIONS}


def _integer_power(base: Any, exponent: Any) -> Any:
    whole = np.power(base, np.maximum(exponent, 0, dtype=np.result_type(base, exponent)))
    fraction = np.where(np.abs(base) == 1, np.where(exponent % 2, base, 1), 0)
    return np.where(exponent < 0, fraction.astype(whole.dtype), whole)


def _float_power(base: Any, exponent: Any) -> Any:
    # With a scalar exponent, NumPy takes shortcuts such as sqrt, which differ at -inf.
    if np.ndim(exponent) == 0 and exponent == 0.5:
        return np.where(base == -np.inf, -base, np.sqrt(base) + 0)
    return np.power(base, exponent)


def _float_floor_divide(x: Any, y: Any) -> Any:
    return np.where(np.isinf(x) | np.isinf(y), np.divide(x, y), np.floor_divide(x, y))


def _float_acosh(x: Any) -> Any:
    return np.arccosh(np.maximum(x, 0))  # musl, as in Pyodide, gives numbers for large negatives.


_BY_KIND: dict[str, dict[str, Function]] = {
    "signed": {"pow": _integer_power},
    "float": {"pow": _float_power, "floor_divide": _float_floor_divide, "acosh": _float_acosh},
    "complex": COMPLEX_FUNCTIONS,
}
"""Where NumPy's own function differs from the op."""


def in_float32(function: Function, call: Call) -> Function:
    """`function`, with half types widened on the way in and rounded once on the way out."""
    if not call.inputs[0].dtype.is_half:
        return function
    half, result = call.inputs[0].dtype.numpy, call.output.dtype.numpy

    def widened(*operands: Any) -> Any:
        return function(*[np.asarray(x, half).astype(np.float32) for x in operands]).astype(result)

    return widened


def ufunc_for(call: Call) -> Function:
    name, kind = call.op.name, call.inputs[0].dtype.kind
    return in_float32(_BY_KIND.get(kind, {}).get(name, UFUNCS[name]), call)


def _where(call: Call) -> Function:
    if not any(spec.scalar for spec in call.inputs):
        return np.where
    dtype = call.output.dtype.numpy
    return lambda condition, x, y: np.where(condition, np.asarray(x, dtype), np.asarray(y, dtype))


def _cast(call: Call) -> Function:
    source, target = call.inputs[0].dtype, call.output.dtype
    if dtypes.bfloat16 in (source, target) or (source.kind == "float" and target.is_integer):
        return lambda x: convert(x, target)
    return lambda x: x.astype(target.numpy)


def _bitcast(call: Call) -> Function:
    dtype = call.output.dtype.numpy
    return lambda x: x.view(dtype)


def _to_complex(call: Call) -> Function:
    shape, dtype, _ = call.output

    def join(real: Any, imag: Any) -> Array:
        result = np.empty(shape, dtype.numpy)
        result.real, result.imag = real, imag
        return result

    return join


BUILDERS: dict[str, Builder] = dict.fromkeys(UFUNCS, ufunc_for)
BUILDERS |= {"where": _where, "cast": _cast, "bitcast": _bitcast, "to_complex": _to_complex}
