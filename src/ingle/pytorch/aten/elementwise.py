"""Arithmetic, logic and activations. Their tensors arrive in the dtype to compute in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.pytorch.aten.table import Operand, aten, cast, define, number_for, tensor_like
from ingle.tensor.tensor import Tensor

UNARY, BINARY, TERNARY = (0,), (0, 1), (0, 1, 2)


def _is_bool(x: Operand) -> bool:
    return x.dtype is dtypes.bool_ if isinstance(x, Tensor) else isinstance(x, bool)


def _binary(name: str, function: Callable[..., Any]) -> None:
    define(f"{name}.Tensor {name}.Scalar", function, BINARY)


def _on_floats_only(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.dtype.is_inexact else x


def _with_bools(function: Callable[..., Any], on_bools: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: on_bools(x, y) if _is_bool(x) and _is_bool(y) else function(x, y)


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan"),
    *("tanh", "exp", "expm1", "log", "log10", "log1p", "log2", "sqrt", "reciprocal", "erf"),
    *("erfinv", "sigmoid", "relu", "silu", "mish", "selu", "hardsigmoid", "hardswish"),
    *("isinf", "isnan", "isfinite", "angle"),
    *("rsqrt", "exp2", "erfc", "lgamma", "digamma", "sinc", "i0"),
):
    define(_name, getattr(ingle, _name), UNARY)
for _name in ("ceil", "floor", "round", "trunc"):
    define(_name, _on_floats_only(getattr(ingle, _name)))
for _name in ("atan2", "hypot", "logaddexp", "nextafter"):
    define(_name, getattr(ingle, _name), BINARY)

define("abs", lambda x: x if _is_bool(x) else ingle.abs(x))
define("neg", ingle.negative)
define("round.decimals", ingle.round)
define("polygamma", ingle.polygamma, (1,))
define("special_i1 special_modified_bessel_i1", ingle.i1, UNARY)
define("special_modified_bessel_i0", ingle.i0, UNARY)
define("log_sigmoid", ingle.logsigmoid)
define("signbit", lambda x: ingle.signbit(x) if x.dtype.is_inexact else x < 0)
define("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", ingle.xlogy, BINARY)
define("maximum", _with_bools(ingle.maximum, operator.or_), BINARY)
define("minimum", _with_bools(ingle.minimum, operator.and_), BINARY)
define("fmax", lambda x, y: ingle.where((y > x) | (x != x), y, x), BINARY)
define("fmin", lambda x, y: ingle.where((y < x) | (x != x), y, x), BINARY)
define("pow.Scalar pow.Tensor_Tensor", ingle.pow, BINARY)
define("lerp.Scalar lerp.Tensor", ingle.lerp, TERNARY)
_binary("mul", _with_bools(ingle.multiply, operator.and_))
_binary("div", ingle.divide)
_binary("remainder", ingle.remainder)
_binary("fmod", ingle.fmod)
_binary("copysign", ingle.copysign)
define("remainder.Scalar_Tensor", ingle.remainder, BINARY)
define("floor_divide floor_divide.Scalar", ingle.floor_divide, BINARY)


@aten("sign sgn")
def _sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "float":
        return ingle.where(ingle.isnan(x), 0, ingle.sign(x))
    return x if _is_bool(x) else ingle.sign(x)


@aten("add.Tensor add.Scalar", BINARY)
def _add(x: Operand, y: Operand, alpha: Any) -> Any:
    if _is_bool(x) and _is_bool(y):
        return x | (y & bool(alpha))
    return x + y if alpha == 1 else x + y * alpha


@aten("sub.Tensor sub.Scalar", BINARY)
def _subtract(x: Operand, y: Operand, alpha: Any) -> Any:
    return x - y if alpha == 1 else x - y * alpha


@aten("div.Tensor_mode div.Scalar_mode", BINARY)
def _divide(x: Operand, y: Operand, rounding: str | None) -> Any:
    if rounding is None:
        return x / y
    if rounding == "floor":
        return x // y
    if ingle.result_type(x, y).is_inexact:
        return ingle.trunc(x / y)
    return (x - ingle.fmod(x, y)) // y


@aten("pow.Tensor_Scalar", UNARY)
def _power(x: Tensor, exponent: Any) -> Tensor:
    return x | (not exponent) if _is_bool(x) else x**exponent


@aten("clamp clamp.Tensor", TERNARY)
def _clamp(x: Tensor, low: Operand = None, high: Operand = None) -> Tensor:
    """At a bound, the gradient goes to `x`. A bound that is NaN gives NaN."""
    for bound, is_past in ((low, operator.lt), (high, operator.gt)):
        if isinstance(bound, Tensor):
            x = ingle.where(is_past(x, bound) | (bound != bound), bound, x)
        elif bound is not None:
            x = x + bound if math.isnan(bound) else ingle.where(is_past(x, bound), bound, x)
    return x


define("logit", lambda x, eps: ingle.logit(x if eps is None else _clamp(x, eps, 1 - eps)), UNARY)
define("clamp_min clamp_min.Tensor", _clamp, BINARY)
define("clamp_max clamp_max.Tensor", lambda x, high: _clamp(x, None, high), BINARY)


@aten("nan_to_num")
def _nan_to_num(x: Tensor, nan: float | None, high: float | None, low: float | None) -> Tensor:
    if not x.dtype.is_inexact:
        return x
    return ingle.nan_to_num(x, nan=nan or 0.0, posinf=high, neginf=low)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compared(x: Operand, y: Operand) -> Any:
        return compare(cast(x, dtypes.int32) if _is_bool(x) else x, y)

    return compared


_binary("eq", ingle.equal)
_binary("ne", ingle.not_equal)
for _name in ("lt", "le", "gt", "ge"):
    _binary(_name, _comparison(getattr(operator, _name)))


def truth(x: Tensor) -> Tensor:
    return x if _is_bool(x) else x != 0


define("logical_not", lambda x: ~truth(x))
define("logical_and", lambda x, y: truth(x) & truth(y))
define("logical_or", lambda x, y: truth(x) | truth(y))
define("logical_xor", lambda x, y: truth(x) ^ truth(y))
define("bitwise_not", ingle.bitwise_invert)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    define(f"{_name}.Tensor {_name}.Scalar {_name}.Scalar_Tensor", getattr(ingle, _name), BINARY)
for _name, _operator in (
    ("bitwise_left_shift", "__lshift__"),
    ("bitwise_right_shift", "__rshift__"),
):
    _overloads = f"{_name}.Tensor {_name}.Tensor_Scalar {_name}.Scalar_Tensor"
    define(_overloads, getattr(ingle, _name), BINARY)
    _binary(_operator, getattr(ingle, _name))

define("where.self", lambda condition, x, y: ingle.where(truth(condition), x, y), (1, 2))


@aten("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    value = tensor_like(x, value) if isinstance(value, Tensor) else number_for(x.dtype, value)
    return ingle.where(mask, value, x)


define("gelu", lambda x, approximate: ingle.gelu(x, approximate=approximate))
define("glu", ingle.glu)
define("celu", ingle.celu)
define("leaky_relu", ingle.leaky_relu)
define("softplus", ingle.softplus)
define("hardshrink", ingle.hardshrink)
define("softshrink", ingle.softshrink)
define("prelu", ingle.prelu)
define("_prelu_kernel", lambda x, weight: ingle.where(x > 0, x, x * weight))
define("threshold", lambda x, limit, value: _masked_fill(x, x <= limit, value))


@aten("hardtanh")
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if x.dtype.is_inexact:
        return ingle.hardtanh(x, low, high)
    return ingle.clip(x, max(int(low), ingle.iinfo(x.dtype).min), int(high))


define("relu6", lambda x: ingle.relu6(x) if x.dtype.is_inexact else _hardtanh(x, 0, 6))


@aten("elu")
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    if scale == input_scale == 1:
        return ingle.elu(x, alpha)
    below = ingle.expm1(ingle.where(x > 0, 0, x) * input_scale) * alpha
    return ingle.where(x > 0, x, below) * scale


define("complex", ingle.to_complex)
define("polar", lambda r, angle: ingle.to_complex(r * ingle.cos(angle), r * ingle.sin(angle)))
define("_conj _conj_physical conj_physical", lambda x: x.conj() if x.dtype.kind == "complex" else x)
define("_neg_view", ingle.negative)
define("view_as_real", lambda x: ingle.stack([x.real, x.imag], axis=-1))
define("view_as_complex", lambda x: ingle.to_complex(x[..., 0], x[..., 1]))
