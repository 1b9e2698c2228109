"""The elementwise primitives, in kernel IR."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.halves import from_memory, memory_dtype, rounded, to_memory
from ingle.core import dtypes
from ingle.core.dtypes import DType, bool_, float32, float64
from ingle.core.threefry import threefry

Join = Callable[[Register, Register], Register]


def maximum(x: Register, y: Register) -> Register:
    return x | y if x.dtype is bool_ else _unless_nan(x, (x > y).select(x, y))


def minimum(x: Register, y: Register) -> Register:
    return x & y if x.dtype is bool_ else _unless_nan(x, (x < y).select(x, y))


def _unless_nan(x: Register, otherwise: Register) -> Register:
    if x.dtype.kind != "float":
        return otherwise
    if not x.builder.target.is_gpu:  # Or LLVM joins the selects, and loses the one-step maximum.
        otherwise = otherwise.math("arithmetic.fence")
    return x.ne(x).select(x, otherwise)


def _absolute(x: Register) -> Register:
    if x.dtype.kind == "float":
        return x.math("fabs")
    return (x < 0).select(-x, x) if x.dtype.kind == "signed" else x


def _truncated_quotient(x: Register, y: Register) -> Register:
    """No CPU divides vectors of integers. float64's division is exact enough below 2**53."""
    target = x.builder.target
    is_wide = x.dtype.bits > 32
    if target.is_gpu or max(x.lanes, y.lanes) == 1 or (is_wide and not target.mask_registers):
        return x / y
    dividend, divisor = x.to(float64), y.to(float64)
    if not is_wide:
        return (dividend / divisor).to(x.dtype)
    is_huge = dividend.math("fabs") >= 2.0**53
    usual = is_huge.select(0, dividend / divisor).to(x.dtype)
    return x.builder.unless(is_huge, usual, lambda: x / y)


def _integer_divmod(x: Register, y: Register) -> tuple[Register, Register]:
    signed = x.dtype.kind == "signed"
    traps = y.eq(0) | y.eq(-1) if signed else y.eq(0)
    divisor = traps.select(1, y)
    quotient = _truncated_quotient(x, divisor)
    rest = x - quotient * divisor
    if not signed:
        return traps.select(0, quotient), rest
    wrong_side = rest.ne(0) & ((rest ^ divisor) < 0)
    floored = quotient - wrong_side.to(x.dtype)
    return traps.select(x * y, floored), wrong_side.select(rest + divisor, rest)


def _float_divmod(x: Register, y: Register) -> tuple[Register, Register]:
    """As Python does it, so that the quotient and the remainder agree."""
    rest = transcendental.function("fmod", x, y)
    wrong_side = rest.ne(0) & ((rest < 0) ^ (y < 0))
    quotient = (x - rest) / y - wrong_side.to(x.dtype)
    whole = quotient.math("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    whole = quotient.eq(0).select(quotient.math("copysign", x / y), whole)
    rest = rest.eq(0).select(rest.math("copysign", y), wrong_side.select(rest + y, rest))
    is_plain = y.eq(0) | x.math("fabs").eq(math.inf) | y.math("fabs").eq(math.inf)
    return is_plain.select(x / y, whole), rest


def _divmod(x: Register, y: Register) -> tuple[Register, Register]:
    return _float_divmod(x, y) if x.dtype.kind == "float" else _integer_divmod(x, y)


def _power(x: Register, y: Register) -> Register:
    if x.dtype.kind == "float":
        return transcendental.function("pow", x, y)
    builder, lanes = x.builder, max(x.lanes, y.lanes)
    total, square = builder.variable(x.like(1), lanes), builder.variable(x, lanes)
    with builder.loop(0, builder.constant(x.dtype.bits, dtypes.int32)) as bit:
        is_set = ((y >> bit.to(y.dtype)) & 1).ne(0)
        total.set(is_set.select(total.get() * square.get(), total.get()))
        square.set(square.get() * square.get())
    if x.dtype.kind == "unsigned":
        return total.get()
    return ((y < 0) & x.ne(1) & x.ne(-1)).select(0, total.get())


def _shift_left(x: Register, count: Register) -> Register:
    return (count.unsigned() < x.dtype.bits).select(x << (count & (x.dtype.bits - 1)), 0)


def _shift_right(x: Register, count: Register) -> Register:
    shifted = x >> count.unsigned().at_most(x.dtype.bits - 1).bitcast(x.dtype)
    return shifted if x.dtype.kind == "signed" else (count < x.dtype.bits).select(shifted, 0)


def _ordering(compare: Join) -> Join:
    return lambda x, y: compare(*(v.to(dtypes.int32) if v.dtype is bool_ else v for v in (x, y)))


_EXACT: dict[str, Callable[..., Register]] = {
    "negative": operator.neg,
    "abs": _absolute,
    "maximum": maximum,
    "minimum": minimum,
    "where": Register.select,
    "bitwise_invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "threefry": threefry,
    "equal": Register.eq,
    "not_equal": Register.ne,
    "less": _ordering(operator.lt),
    "less_equal": _ordering(operator.le),
    "greater": _ordering(operator.gt),
    "greater_equal": _ordering(operator.ge),
}
_ROUNDED: dict[str, Callable[..., Register]] = {
    "add": lambda x, y: x | y if x.dtype is bool_ else x + y,
    "subtract": operator.sub,
    "multiply": lambda x, y: x & y if x.dtype is bool_ else x * y,
    "divide": operator.truediv,
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "pow": _power,
    "round": lambda x: x.math("rint"),
}


def compute(op: str, args: Sequence[Register], source: DType, dtype: DType) -> Register:
    """A primitive on registers. `source` is its first operand's dtype, and `dtype` its result's."""
    if op == "copy":
        return args[0]
    if op == "cast":
        return _cast(args[0], dtype)
    if op == "bitcast":
        return from_memory(to_memory(args[0], source).bitcast(memory_dtype(dtype)), dtype)
    if op in _EXACT:
        return _EXACT[op](*args)
    if op in _ROUNDED:
        return rounded(_ROUNDED[op](*args), dtype)
    return rounded(transcendental.function(op, *args), dtype)


def _cast(x: Register, dtype: DType) -> Register:
    if x.dtype.kind == "float" and dtype.is_integer:
        return _saturate(x, dtype)
    if x.dtype is float64 and dtype.is_half:
        return rounded(_narrow_to_odd(x), dtype)
    return rounded(x.to(dtypes.accumulator(dtype)), dtype)


def _saturate(x: Register, dtype: DType) -> Register:
    low, high = dtypes.integer_range(dtype)
    inside = (x >= low) & (x < high + 1)
    return (x >= high + 1).select(high, (x < low).select(low, inside.select(x, 0).to(dtype)))


def _narrow_to_odd(x: Register) -> Register:
    """Round to odd into float32, so that a second rounding to a half type is still correct."""
    near = x.to(float32)
    back = near.to(float64)
    bits = near.bitcast(dtypes.uint32) - (back.math("fabs") > x.math("fabs")).to(dtypes.uint32)
    return (bits | back.ne(x).to(dtypes.uint32)).bitcast(float32)


COMBINERS: dict[str, Join] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maximum,
    "min": minimum,
}


def identity(combine: str, dtype: DType) -> float:
    """The identity element of `combine`."""
    if combine in ("sum", "prod"):
        return int(combine == "prod")
    low, high = (-math.inf, math.inf) if dtype.kind == "float" else dtypes.integer_range(dtype)
    return low if combine == "max" else high


def start_of(builder: Builder, combine: str, dtype: DType) -> Register:
    return builder.constant(identity(combine, dtype), dtypes.accumulator(dtype))
