"""The elementwise primitives. Operands broadcast, and all but one may be scalars.

Each result is rounded to its dtype. Integers wrap around, and nothing traps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingle.core import dtypes
from ingle.core.dtypes import DType, Kind
from ingle.core.errors import DTypeError
from ingle.core.promotion import Defaults, Operand, complex_of, promote
from ingle.core.shapes import broadcast
from ingle.ir.checks import (
    ANY,
    BITS,
    COMPLEX,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMERIC,
    ORDERED,
    REAL,
    check_kind,
    shared_dtype,
)
from ingle.ir.op import Op, Rule, Spec, common_dtype, common_inexact, primitive


def _same(dtype: DType) -> DType:
    return dtype


def _truth(dtype: DType) -> DType:
    return dtypes.bool_


def _declare(name: str, rule: Rule, kinds: Sequence[Kind]) -> Op:
    promotion = common_dtype if "signed" in kinds else common_inexact
    return Op(name, rule, promotion, elementwise=True, takes_scalars=True)


def unary(name: str, kinds: Sequence[Kind], result: Callable[[DType], DType] = _same) -> Op:
    def rule(x: Spec) -> Spec:
        check_kind(name, x.dtype, kinds)
        return Spec(x.shape, result(x.dtype))

    return _declare(name, rule, kinds)


def binary(name: str, kinds: Sequence[Kind], result: Callable[[DType], DType] = _same) -> Op:
    def rule(x: Spec, y: Spec) -> Spec:
        check_kind(name, shared_dtype(name, x, y), kinds)
        return Spec(broadcast(name, (x.shape, y.shape)), result(x.dtype))

    return _declare(name, rule, kinds)


negative = unary("negative", NUMERIC)
abs_ = unary("abs", NUMERIC, dtypes.real_part)
sqrt = unary("sqrt", INEXACT)
exp = unary("exp", INEXACT)
exp2 = unary("exp2", FLOAT)
expm1 = unary("expm1", INEXACT)
log = unary("log", INEXACT)
log1p = unary("log1p", INEXACT)
log2 = unary("log2", INEXACT)
log10 = unary("log10", INEXACT)
sin = unary("sin", INEXACT)
cos = unary("cos", INEXACT)
tan = unary("tan", INEXACT)
asin = unary("asin", INEXACT)
acos = unary("acos", INEXACT)
atan = unary("atan", INEXACT)
sinh = unary("sinh", INEXACT)
cosh = unary("cosh", INEXACT)
tanh = unary("tanh", INEXACT)
asinh = unary("asinh", INEXACT)
acosh = unary("acosh", INEXACT)
atanh = unary("atanh", INEXACT)
erf = unary("erf", FLOAT)
erfinv = unary("erfinv", FLOAT)
floor = unary("floor", FLOAT)
ceil = unary("ceil", FLOAT)
trunc = unary("trunc", FLOAT)
round_ = unary("round", FLOAT)  # Halves go to the even neighbour.
bitwise_invert = unary("bitwise_invert", BITS)

add = binary("add", ANY)  # On bools, `or`.
subtract = binary("subtract", NUMERIC)
multiply = binary("multiply", ANY)  # On bools, `and`.
divide = binary("divide", INEXACT)
# As in Python, but an integer divided by 0 gives 0, and with an infinite operand it is `x / y`.
floor_divide = binary("floor_divide", REAL)
remainder = binary("remainder", REAL)  # Has the divisor's sign; 0 for an integer divisor of 0.
pow_ = binary("pow", NUMERIC)  # A negative integer power is truncated towards 0.
atan2 = binary("atan2", FLOAT)
maximum = binary("maximum", ORDERED)  # NaN wins.
minimum = binary("minimum", ORDERED)
bitwise_and = binary("bitwise_and", BITS)
bitwise_or = binary("bitwise_or", BITS)
bitwise_xor = binary("bitwise_xor", BITS)
# A count that is negative, or the dtype's width or more, shifts every bit out.
bitwise_left_shift = binary("bitwise_left_shift", INTEGER)
bitwise_right_shift = binary("bitwise_right_shift", INTEGER)
equal = binary("equal", ANY, _truth)
not_equal = binary("not_equal", ANY, _truth)
less = binary("less", ORDERED, _truth)
less_equal = binary("less_equal", ORDERED, _truth)
greater = binary("greater", ORDERED, _truth)
greater_equal = binary("greater_equal", ORDERED, _truth)


def _promote_branches(operands: Sequence[Operand], defaults: Defaults) -> list[DType]:
    return [*common_dtype(operands[:1], defaults), *common_dtype(operands[1:], defaults)]


@primitive(promotion=_promote_branches, elementwise=True, takes_scalars=True)
def where(condition: Spec, x: Spec, y: Spec) -> Spec:
    check_kind("where", condition.dtype, ("bool",), "conditions")
    shape = broadcast("where", (condition.shape, x.shape, y.shape))
    return Spec(shape, shared_dtype("where", x, y))


@primitive(elementwise=True)
def cast(x: Spec, *, dtype: DType) -> Spec:
    """Floats become integers by truncation, saturating at the ends, with NaN as 0."""
    if x.dtype.kind == "complex" and dtype.kind not in ("complex", "bool"):
        raise DTypeError(f"astype: {x.dtype} to {dtype} would drop the imaginary part")
    return Spec(x.shape, dtype)


@primitive(elementwise=True)
def bitcast(x: Spec, *, dtype: DType) -> Spec:
    """The same bits, read as another dtype of the same width."""
    check_kind("bitcast", x.dtype, REAL)
    check_kind("bitcast", dtype, REAL, "results")
    if x.dtype.itemsize != dtype.itemsize:
        raise DTypeError(f"bitcast: {x.dtype} and {dtype} differ in width")
    return Spec(x.shape, dtype)


# Only a backend that supports complex dtypes needs the last three.
real = unary("real", COMPLEX, dtypes.real_part)
imag = unary("imag", COMPLEX, dtypes.real_part)


def _promote_parts(operands: Sequence[Operand], defaults: Defaults) -> list[DType]:
    return [dtypes.accumulator(promote([*operands, float], defaults))] * len(operands)


@primitive(promotion=_promote_parts, elementwise=True, takes_scalars=True)
def to_complex(real: Spec, imag: Spec) -> Spec:
    dtype = shared_dtype("to_complex", real, imag)
    if dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"to_complex: the parts must be float32 or float64, not {dtype}")
    return Spec(broadcast("to_complex", (real.shape, imag.shape)), complex_of(dtype))
