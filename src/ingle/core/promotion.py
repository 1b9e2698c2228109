"""Which dtype mixed operands compute in, and how Python numbers take a dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from ingle.core import dtypes
from ingle.core.dtypes import DType, Number
from ingle.core.errors import DTypeError, RangeError

Operand: TypeAlias = DType | type
"""A tensor's dtype, or the type of a Python number, which adapts to the tensors beside it."""

_RANK = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}
_NUMBER_RANK: dict[type, int] = {bool: 0, int: 1, float: 2, complex: 3}


class Defaults(NamedTuple):
    """The dtypes that Python numbers take on a device."""

    float: DType
    int: DType

    def of(self, number_type: type) -> DType:
        by_rank = (dtypes.bool_, self.int, self.float, complex_of(self.float))
        return by_rank[_NUMBER_RANK[number_type]]


def complex_of(dtype: DType) -> DType:
    wide = dtype in (dtypes.float64, dtypes.complex128)
    return dtypes.complex128 if wide else dtypes.complex64


def promote_pair(a: DType, b: DType) -> DType:
    """The standard's promotion. Across kinds, bool < integer < float < complex."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda d: (_RANK[d.kind], d.itemsize))
    if high.kind == "complex" and low is dtypes.float64:
        return dtypes.complex128
    if low.is_half and high.is_half:
        return dtypes.float32
    if low.is_integer and high.is_integer and low.kind != high.kind:
        signed, unsigned = (a, b) if a.kind == "signed" else (b, a)
        if unsigned is dtypes.uint64:
            raise DTypeError(f"no dtype holds both {a} and {b}; convert one with astype")
        return dtypes.sized("signed", max(signed.itemsize, 2 * unsigned.itemsize))
    return high


def promote(operands: Iterable[Operand], defaults: Defaults) -> DType:
    """The common dtype of tensors and Python numbers."""
    operands = list(operands)
    strong = [each for each in operands if isinstance(each, DType)]
    weak = [each for each in operands if isinstance(each, type)]
    number = max(weak, key=_NUMBER_RANK.__getitem__, default=bool)
    if not strong:
        return defaults.of(number)
    common = functools.reduce(promote_pair, strong)
    if _NUMBER_RANK[number] <= _RANK[common.kind]:
        return common
    return complex_of(common) if common.kind == "float" else defaults.of(number)


@functools.cache
def number_converter(dtype: DType) -> Callable[[Any], Number]:
    """A function that makes a Python number one of `dtype`'s kind, or refuses it."""
    if dtype.kind == "bool":
        return bool
    if dtype.kind == "complex":
        return complex
    low, high = dtypes.integer_range(dtype)

    def to_float(value: Any) -> float:
        try:
            return float(value)
        except OverflowError:
            raise RangeError(f"an integer of {value.bit_length()} bits overflows {dtype}") from None

    def to_integer(value: Any) -> int:
        if not low <= value <= high:
            raise RangeError(f"{value} doesn't fit {dtype}, which holds {low} to {high}")
        return int(value)

    return to_float if dtype.kind == "float" else to_integer
