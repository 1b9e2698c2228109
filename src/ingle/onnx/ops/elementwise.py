"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import ingle
from ingle.functions.arguments import as_choice
from ingle.functions.precision import widened, working_float
from ingle.onnx.context import Context, Value, dtype_of
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor

_SAME_NAME = (
    "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sin Sinh Tan Tanh "
    "HardSwish IsNaN Mish Relu Sigmoid Softplus Softsign"
)
_UNARY_FOR_SHAPES = {
    "Abs": "abs",
    "BitwiseNot": "bitwise_invert",
    "Ceil": "ceil",
    "Floor": "floor",
    "Neg": "negative",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sqrt": "sqrt",
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


def _unary(name: str) -> Callable[[Context, Value], Value]:
    return lambda on, x: getattr(on.xp, name)(x)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[[Context, Value, Value], Value]:
    return lambda on, x, y: function(x, y)


def _variadic(name: str) -> Callable[..., Value]:
    return lambda on, *xs: functools.reduce(getattr(on.xp, name), xs)


for _name in _SAME_NAME.split():
    op(_name)(_unary(_name.lower()))
for _name, _ours in _UNARY_FOR_SHAPES.items():
    op(_name, "either")(_unary(_ours))
for _name, _operator in _OPERATORS.items():
    op(_name, "either", numbers="y")(_binary(_operator))
for _name, _ours in ("Max", "maximum"), ("Min", "minimum"), ("Sum", "add"):
    op(_name, "either")(_variadic(_ours))


@op("Mean")
def mean(on: Context, *xs: Tensor) -> Value:
    return on.astype(functools.reduce(operator.add, map(widened, xs)) / len(xs), xs[0].dtype)


@op("Div", "either", numbers="y")
def divide(on: Context, x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return x / y if dtype_of(x).is_inexact else (x - on.xp.fmod(x, y)) // y


@op("Mod", "either")
def modulo(on: Context, x: Value, y: Value, *, fmod: int) -> Value:
    return on.xp.fmod(x, y) if fmod else x % y


@op("Pow", "either", numbers="y", fixed="y")
def power(on: Context, x: Value, y: Value) -> Value:
    """The result has the base's dtype, whatever the exponent's."""
    dtype, is_number = dtype_of(x), isinstance(y, int | float)
    is_fraction = isinstance(y, float) if is_number else dtype_of(y).is_inexact
    wide = ingle.float32 if dtype.is_half else dtype
    if dtype.is_integer and is_fraction:
        wide = working_float(ingle.float64, on.device) if isinstance(x, Tensor) else ingle.float64
    return on.astype(on.astype(x, wide) ** (y if is_number else on.astype(y, wide)), dtype)


@op("BitShift")
def bit_shift(on: Context, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    is_left = as_choice("BitShift", "the direction", direction, "left", "right") == "left"
    return x << y if is_left else x >> y


@op("Where", "either")
def where(on: Context, condition: Value, x: Value, y: Value) -> Value:
    return on.xp.where(condition, x, y)


@op("Clip", "either", numbers="min max", fixed="min max")
def clip(on: Context, x: Value, min: Value = None, max: Value = None) -> Value:
    return on.astype(on.xp.clip(x, min, max), dtype_of(x))


@op("IsInf")
def is_infinite(on: Context, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@op("Celu")
def celu(on: Context, x: Tensor, *, alpha: float) -> Tensor:
    return ingle.celu(x, alpha)


@op("Elu")
def elu(on: Context, x: Tensor, *, alpha: float) -> Tensor:
    return ingle.elu(x, alpha)


@op("Selu")
def selu(on: Context, x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return ingle.elu(x, alpha) * gamma


@op("Gelu")
def gelu(on: Context, x: Tensor, *, approximate: Any) -> Tensor:
    return ingle.gelu(x, approximate=approximate)


@op("HardSigmoid")
def hard_sigmoid(on: Context, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ingle.clip(x * alpha + beta, 0, 1)


@op("LeakyRelu")
def leaky_relu(on: Context, x: Tensor, *, alpha: float) -> Tensor:
    return ingle.leaky_relu(x, alpha)


@op("PRelu")
def prelu(on: Context, x: Tensor, slope: Tensor) -> Tensor:
    return ingle.where(x < 0, x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(on: Context, x: Tensor, *, alpha: float) -> Tensor:
    return ingle.where(x > alpha, x, 0)


@op("Shrink")
def shrink(on: Context, x: Tensor, *, bias: float, lambd: float) -> Value:
    shrunk = ingle.where(x < -lambd, x + bias, ingle.where(x > lambd, x - bias, 0))
    return on.astype(shrunk, x.dtype)
