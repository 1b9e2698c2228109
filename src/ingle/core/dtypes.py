"""The element types, and their NumPy counterparts."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any, Literal, TypeAlias

import numpy as np

from ingle.core.errors import DTypeError
from ingle.core.public import public

Kind: TypeAlias = Literal["bool", "signed", "unsigned", "float", "complex"]
Number: TypeAlias = bool | int | float | complex
Array: TypeAlias = np.ndarray[Any, Any]


@public("ingle")
class DType:
    """An element type. There is one object for each, so they compare by identity."""

    __slots__ = (
        "is_half",
        "is_inexact",
        "is_integer",
        "itemsize",
        "kind",
        "name",
        "numpy",
    )

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        if name != "bfloat16":
            self.numpy: np.dtype[Any] = np.dtype(name)
        self.is_integer = kind in ("signed", "unsigned")
        self.is_inexact = kind in ("float", "complex")
        self.is_half = kind == "float" and self.itemsize == 2

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"ingle.{self.name}"

    def __reduce__(self) -> str:
        return self.name


def from_ml_dtypes(name: str) -> np.dtype[Any]:
    """A narrow float that NumPy lacks. A browser may not have the package that adds them."""
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except ImportError as error:
        raise DTypeError(f"{name} needs the package ml_dtypes, which isn't installed") from error
    return np.dtype(scalar)


@public("ingle")
class _BFloat16(DType):
    """NumPy gets this dtype from ml_dtypes, which is slow to import, so it waits for first use."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name != "numpy":
            raise AttributeError(f"a dtype has no attribute {name!r}")
        self.numpy = from_ml_dtypes("bfloat16")
        return self.numpy


bool_ = DType("bool", "bool", 1)
int8 = DType("int8", "signed", 1)
int16 = DType("int16", "signed", 2)
int32 = DType("int32", "signed", 4)
int64 = DType("int64", "signed", 8)
uint8 = DType("uint8", "unsigned", 1)
uint16 = DType("uint16", "unsigned", 2)
uint32 = DType("uint32", "unsigned", 4)
uint64 = DType("uint64", "unsigned", 8)
float16 = DType("float16", "float", 2)
bfloat16 = _BFloat16("bfloat16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
FLOATS = (float16, bfloat16, float32, float64)
COMPLEX = (complex64, complex128)
REAL = (bool_, *SIGNED, *UNSIGNED, *FLOATS)
ALL = (*REAL, *COMPLEX)

DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type[np.generic] | type[complex]

_BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not bfloat16}
_BY_PYTHON_TYPE = {bool: bool_, int: int64, float: float64, complex: complex128}


def as_dtype(value: object) -> DType:
    """The dtype that a `DType`, a name, a NumPy dtype or a Python type stands for."""
    if isinstance(value, DType):
        return value
    found = None
    if isinstance(value, str):
        found = _BY_NAME.get(value.strip().lower())
    elif isinstance(value, np.dtype):
        found = _BY_NUMPY.get(value) or _BY_NAME.get(value.name)
    elif isinstance(value, type) and issubclass(value, np.generic):
        found = _BY_NAME.get(value.__name__)
    elif isinstance(value, type):
        found = _BY_PYTHON_TYPE.get(value)
    if found is None:
        raise DTypeError(f"{value!r} is not one of Ingle's dtypes: {', '.join(_BY_NAME)}")
    return found


@functools.cache
def is_available(dtype: DType) -> bool:
    """Whether the host can hold it."""
    return dtype is not bfloat16 or importlib.util.find_spec("ml_dtypes") is not None


def sized(kind: Kind, itemsize: int) -> DType:
    """The dtype of a kind with `itemsize` bytes."""
    return next(d for d in ALL if d.kind == kind and d.itemsize == itemsize)


def accumulator(dtype: DType) -> DType:
    """The dtype to compute in: half types work in float32."""
    return float32 if dtype.is_half else dtype


def real_part(dtype: DType) -> DType:
    return sized("float", dtype.itemsize // 2) if dtype.kind == "complex" else dtype


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool dtype."""
    if dtype.kind == "signed":
        return -(1 << (dtype.bits - 1)), (1 << (dtype.bits - 1)) - 1
    return 0, (1 if dtype is bool_ else (1 << dtype.bits) - 1)


def index_dtype(size: int) -> DType:
    """The narrowest usual dtype that counts to `size`."""
    return int32 if size < 2**31 else int64
