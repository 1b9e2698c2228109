"""The elementwise primitives in ONNX, with Ingle's results where ONNX leaves them open."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.formats.onnx.builder import Mapping, Value, carrier, ordered
from ingle.ir.op import Call

_SAME_NAME = "sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"
_DIRECT = {name: name.title() for name in [*_SAME_NAME.split(), "floor", "ceil", "round"]}
_DIRECT |= {"negative": "Neg", "subtract": "Sub", "divide": "Div", "equal": "Equal"}
_OR_LOGICAL = {
    "add": ("Add", "Or"),
    "multiply": ("Mul", "And"),
    "bitwise_and": ("BitwiseAnd", "And"),
    "bitwise_or": ("BitwiseOr", "Or"),
    "bitwise_xor": ("BitwiseXor", "Xor"),
    "bitwise_invert": ("BitwiseNot", "Not"),
}
_COMPARISONS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def _direct(call: Call, x: Value, *others: Value) -> Value:
    return x.op(_DIRECT[call.op.name], *others)


def _or_logical(call: Call, x: Value, *others: Value) -> Value:
    return x.op(_OR_LOGICAL[call.op.name][x.dtype is dtypes.bool_], *others)


def _compare(call: Call, x: Value, y: Value) -> Value:
    dtype = call.inputs[0].dtype
    return ordered(x, dtype).op(_COMPARISONS[call.op.name], ordered(y, dtype))


def _extreme(call: Call, x: Value, y: Value) -> Value:
    kind, dtype = call.op.name[:3].title(), call.output.dtype
    return ordered(ordered(x, dtype).op(kind, ordered(y, dtype)), dtype)


def _expm1(call: Call, x: Value) -> Value:
    half = (x * 0.5).op("Tanh")
    return (x.op("Exp") - 1).unless(abs(x) < 0.5, half * 2 / (-half + 1))


def _log1p(call: Call, x: Value) -> Value:
    return (x + 1).op("Log").unless(abs(x) < 0.5, (x / (x + 2)).op("Atanh") * 2)


def _sign(x: Value) -> Value:
    """1 or -1, as the sign bit is clear or set."""
    return x.like(1).unless((x < 0) | (x.like(1) / x < 0), -1)


def _atan2(call: Call, y: Value, x: Value) -> Value:
    slope = abs(y / x).unless(y.op("IsInf") & x.op("IsInf"), 1).unless(y.equals(0) & x.equals(0), 0)
    angle = slope.op("Atan")
    return angle.unless(_sign(x) < 0, -angle + math.pi) * _sign(y)


def _divmod(call: Call, x: Value, y: Value) -> tuple[Value, Value]:
    """Rounding down, so that the remainder has the divisor's sign."""
    dtype = call.output.dtype
    if dtype.is_inexact:
        rest = x.op("Mod", y, fmod=1)
        wraps = ~rest.equals(0) & ((rest < 0) ^ (y < 0))
        quotient = ((x - rest) / y).op("Round") - wraps.cast(x.dtype)
        is_special = y.equals(0) | x.op("IsInf") | y.op("IsInf")
        return quotient.unless(is_special, x / y), rest.unless(wraps, rest + y)
    by_zero = y.equals(0)
    if dtype is dtypes.uint64:
        top, bottom = x.cast(dtype), y.unless(by_zero, 1).cast(dtype)
        quotient = (top / bottom).cast(x.dtype)
    else:
        safe = y.unless(by_zero | y.equals(-1), 1)  # Either could trap.
        quotient = (x / safe).unless(y.equals(-1), -x)
        inexact = ~(quotient * y).equals(x)
        quotient = quotient - (inexact & ((x < 0) ^ (y < 0))).cast(x.dtype)
    return quotient.unless(by_zero, 0), (x - quotient * y).unless(by_zero, 0)


def _pow(call: Call, base: Value, exponent: Value) -> Value:
    dtype = call.output.dtype
    if dtype.is_inexact:
        return base.op("Pow", exponent)
    result, square = base.like(1), base  # `Pow` would compute integers through floats.
    for bit in range(dtype.bits):
        mask = 1 << bit if bit < base.dtype.bits - 1 else -(1 << bit)
        result = result * square.unless(exponent.op("BitwiseAnd", mask).equals(0), 1)
        square = square * square
    if dtype.kind == "unsigned":
        return result
    return result.unless((exponent < 0) & ~abs(base).equals(1), 0)


def _shift(call: Call, x: Value, count: Value) -> Value:
    """`BitShift` takes unsigned operands only, and counts below their width."""
    dtype, is_left = call.output.dtype, call.op.name == "bitwise_left_shift"
    too_far = (count < 0) | (count >= dtype.bits)
    fill = x.like(0) if is_left or dtype.kind == "unsigned" else -(x < 0).cast(x.dtype)
    unsigned = dtypes.sized("unsigned", x.dtype.itemsize)
    bits, by = x.op("BitwiseXor", fill).cast(unsigned), count.unless(too_far, 0).cast(unsigned)
    shifted = bits.op("BitShift", by, direction="LEFT" if is_left else "RIGHT").cast(x.dtype)
    return shifted.unless(too_far, 0).op("BitwiseXor", fill)


def _cast(call: Call, x: Value) -> Value:
    source, target = call.inputs[0].dtype, call.output.dtype
    if source.is_inexact and target.is_integer:
        low, high = dtypes.integer_range(target)
        below, above = x < float(low), x >= float(high + 1)
        whole = x.unless(below | above | x.op("IsNaN"), 0).cast(target).cast(carrier(target))
        number = x.builder.number
        return whole.unless(below, number(low, target)).unless(above, number(high, target))
    return x.cast(source) if source is dtypes.uint64 and target.is_inexact else x


MAPPINGS: dict[str, Mapping] = {
    **dict.fromkeys(_DIRECT, _direct),
    **dict.fromkeys(_OR_LOGICAL, _or_logical),
    **dict.fromkeys(_COMPARISONS, _compare),
    "abs": lambda call, x: x if call.output.dtype.kind == "unsigned" else abs(x),
    "not_equal": lambda call, x, y: ~x.equals(y),
    "maximum": _extreme,
    "minimum": _extreme,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda call, x: x.op("Log") / math.log(2),
    "log10": lambda call, x: x.op("Log") / math.log(10),
    "trunc": lambda call, x: abs(x).op("Floor") * _sign(x),
    "atan2": _atan2,
    "floor_divide": lambda call, x, y: _divmod(call, x, y)[0],
    "remainder": lambda call, x, y: _divmod(call, x, y)[1],
    "pow": _pow,
    "bitwise_left_shift": _shift,
    "bitwise_right_shift": _shift,
    "where": lambda call, condition, x, y: y.unless(condition, x),
    "cast": _cast,
    "bitcast": lambda call, x: x,  # Between integers only, where it is a wrap-around.
}
