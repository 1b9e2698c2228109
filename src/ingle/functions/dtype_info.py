"""Questions about dtypes."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import DType, DTypeLike, Kind, Number, as_dtype
from ingle.core.errors import ArgumentError, DTypeError
from ingle.core.promotion import promote, promote_pair
from ingle.core.public import public
from ingle.device.device import Device
from ingle.ir import checks
from ingle.tensor.tensor import Tensor

DTypeKind: TypeAlias = DType | str

_KINDS: dict[str, tuple[Kind, ...]] = {
    "bool": ("bool",),
    "signed integer": ("signed",),
    "unsigned integer": ("unsigned",),
    "integral": checks.INTEGER,
    "real floating": checks.FLOAT,
    "complex floating": checks.COMPLEX,
    "numeric": checks.NUMERIC,
}


@public("ingle")
@dataclass(frozen=True)
class FloatInfo:
    """A float dtype's precision and range, from `finfo`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


@public("ingle")
@dataclass(frozen=True)
class IntegerInfo:
    """An integer dtype's range, from `iinfo`."""

    bits: int
    min: int
    max: int
    dtype: DType


def _dtype_of(x: Tensor | DTypeLike) -> DType:
    return x.dtype if isinstance(x, Tensor) else as_dtype(x)


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """The limits of a float dtype, or of a complex dtype's parts."""
    dtype = dtypes.real_part(_dtype_of(type))
    checks.check_kind("finfo", dtype, checks.INEXACT, "dtypes")
    library = importlib.import_module("ml_dtypes") if dtype is dtypes.bfloat16 else np
    found = library.finfo(dtype.numpy)
    eps, greatest, smallest = float(found.eps), float(found.max), float(found.tiny)
    return FloatInfo(dtype.bits, eps, greatest, -greatest, smallest, dtype)


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    checks.check_kind("iinfo", dtype, checks.INTEGER, "dtypes")
    return IntegerInfo(dtype.bits, *dtypes.integer_range(dtype), dtype)


def isdtype(dtype: DTypeLike, kind: DTypeKind | tuple[DTypeKind, ...]) -> bool:
    """Whether `dtype` is a given dtype, or of a kind such as "integral", or any of a tuple."""
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])  # noqa: C419  Checks them all.
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: the kinds are {', '.join(map(repr, _KINDS))}, not {kind!r}")
    return as_dtype(dtype).kind in _KINDS[kind]


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promotion within a kind leads from one dtype to another, so that nothing is lost."""
    source, target = _dtype_of(from_), as_dtype(to)
    if (source.is_integer, source.is_inexact) != (target.is_integer, target.is_inexact):
        return False
    if isinstance(from_, Tensor) and not from_.device.supports_dtype(target):
        return False
    try:
        return promote_pair(source, target) is target
    except DTypeError:
        return False


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | Number) -> DType:
    """The dtype that arithmetic on these tensors, dtypes and Python numbers would give."""
    operands = [
        type(each) if type(each) in (bool, int, float, complex) else _any_dtype(each)
        for each in arrays_and_dtypes
    ]
    if not any(isinstance(each, DType) for each in operands):
        raise ArgumentError("result_type: needs at least one tensor or dtype")
    devices = (each.device for each in arrays_and_dtypes if isinstance(each, Tensor))
    return promote(operands, (next(devices, None) or Device.default()).settings.defaults)


def _any_dtype(x: object) -> DType:
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))
