"""The elementwise primitives in ONNX, with Ingle's results where ONNX leaves them open."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.formats.onnx.builder import OnnxValue, Translation, compute_dtype, ordered
from ingle.ir import ops
from ingle.ir.op import Call, Op

_SAME_NAME = "sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"


def _direct(kind: str, for_bools: str = "") -> Translation:
    def translate(call: Call, x: OnnxValue, *others: OnnxValue) -> OnnxValue:
        return x.op(for_bools if for_bools and x.dtype is dtypes.bool_ else kind, *others)

    return translate


def _comparing(kind: str) -> Translation:
    def translate(call: Call, x: OnnxValue, y: OnnxValue) -> OnnxValue:
        dtype = call.inputs[0].dtype
        result = ordered(x, dtype).op(kind, ordered(y, dtype))
        return ordered(result, dtype) if kind in ("Max", "Min") else result

    return translate


def _expm1(call: Call, x: OnnxValue) -> OnnxValue:
    half = (x * 0.5).op("Tanh")
    return (x.op("Exp") - 1).unless(abs(x) < 0.5, half * 2 / (-half + 1))


def _log1p(call: Call, x: OnnxValue) -> OnnxValue:
    return (x + 1).op("Log").unless(abs(x) < 0.5, (x / (x + 2)).op("Atanh") * 2)


def _sign(x: OnnxValue) -> OnnxValue:
    """1 or -1, as the sign bit is clear or set."""
    return x.like(1).unless((x < 0) | (x.like(1) / x < 0), -1)


def _atan2(call: Call, y: OnnxValue, x: OnnxValue) -> OnnxValue:
    slope = abs(y / x).unless(y.op("IsInf") & x.op("IsInf"), 1).unless(y.equals(0) & x.equals(0), 0)
    angle = slope.op("Atan")
    return angle.unless(_sign(x) < 0, -angle + math.pi) * _sign(y)


def _divmod(call: Call, x: OnnxValue, y: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
    """Rounding down, so that the remainder has the divisor's sign."""
    dtype = call.output.dtype
    if dtype.is_inexact:
        rest = x.op("Mod", y, fmod=1)
        wraps = ~rest.equals(0) & ((rest < 0) ^ (y < 0))
        quotient = ((x - rest) / y).op("Round") - wraps.cast(x.dtype)
        # A zero has the sign that any other result would.
        quotient = quotient.unless(quotient.equals(0), x / y * 0)
        rest = rest.unless(rest.equals(0), _sign(y) * 0)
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


def _pow(call: Call, base: OnnxValue, exponent: OnnxValue) -> OnnxValue:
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


def _shift(call: Call, x: OnnxValue, count: OnnxValue) -> OnnxValue:
    """`BitShift` takes unsigned operands only, and counts below their width."""
    dtype, is_left = call.output.dtype, call.op is ops.bitwise_left_shift
    too_far = (count < 0) | (count >= dtype.bits)
    fill = x.like(0) if is_left or dtype.kind == "unsigned" else -(x < 0).cast(x.dtype)
    unsigned = dtypes.sized("unsigned", x.dtype.itemsize)
    bits, by = x.op("BitwiseXor", fill).cast(unsigned), count.unless(too_far, 0).cast(unsigned)
    shifted = bits.op("BitShift", by, direction="LEFT" if is_left else "RIGHT").cast(x.dtype)
    return shifted.unless(too_far, 0).op("BitwiseXor", fill)


def _cast(call: Call, x: OnnxValue) -> OnnxValue:
    source, target = call.inputs[0].dtype, call.output.dtype
    if source.is_inexact and target.is_integer:
        low, high = dtypes.integer_range(target)
        below, above = x < float(low), x >= float(high + 1)
        whole = x.unless(below | above | x.op("IsNaN"), 0).cast(target).cast(compute_dtype(target))
        number = x.builder.number
        return whole.unless(below, number(low, target)).unless(above, number(high, target))
    return x.cast(source) if source is dtypes.uint64 and target.is_inexact else x


TRANSLATIONS: dict[Op, Translation] = {
    **{getattr(ops, name): _direct(name.title()) for name in _SAME_NAME.split()},
    ops.floor: _direct("Floor"),
    ops.ceil: _direct("Ceil"),
    ops.round_: _direct("Round"),
    ops.negative: _direct("Neg"),
    ops.subtract: _direct("Sub"),
    ops.divide: _direct("Div"),
    ops.equal: _direct("Equal"),
    ops.add: _direct("Add", "Or"),
    ops.multiply: _direct("Mul", "And"),
    ops.bitwise_and: _direct("BitwiseAnd", "And"),
    ops.bitwise_or: _direct("BitwiseOr", "Or"),
    ops.bitwise_xor: _direct("BitwiseXor", "Xor"),
    ops.bitwise_invert: _direct("BitwiseNot", "Not"),
    ops.less: _comparing("Less"),
    ops.less_equal: _comparing("LessOrEqual"),
    ops.greater: _comparing("Greater"),
    ops.greater_equal: _comparing("GreaterOrEqual"),
    ops.abs_: lambda call, x: x if call.output.dtype.kind == "unsigned" else abs(x),
    ops.not_equal: lambda call, x, y: ~x.equals(y),
    ops.maximum: _comparing("Max"),
    ops.minimum: _comparing("Min"),
    ops.exp2: lambda call, x: x.like(2).op("Pow", x),
    ops.expm1: _expm1,
    ops.log1p: _log1p,
    ops.log2: lambda call, x: x.op("Log") / math.log(2),
    ops.log10: lambda call, x: x.op("Log") / math.log(10),
    ops.trunc: lambda call, x: abs(x).op("Floor") * _sign(x),
    ops.atan2: _atan2,
    ops.floor_divide: lambda call, x, y: _divmod(call, x, y)[0],
    ops.remainder: lambda call, x, y: _divmod(call, x, y)[1],
    ops.pow_: _pow,
    ops.bitwise_left_shift: _shift,
    ops.bitwise_right_shift: _shift,
    ops.where: lambda call, condition, x, y: y.unless(condition, x),
    ops.cast: _cast,
    ops.bitcast: lambda call, x: x,  # Between integers only, where it is a wrap-around.
}
