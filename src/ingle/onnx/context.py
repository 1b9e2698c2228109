"""Where an op runs: on the model's device, or on the host if it is shape arithmetic.

Ingle and NumPy both follow the Array API, so one translation serves for both.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

import ingle
from ingle.core.dtypes import Array, DType, as_dtype
from ingle.core.host_data import convert
from ingle.formats.onnx.tensors import numpy_dtype

Value: TypeAlias = Any
"""A tensor or a host array; for a sequence, a list of them; for an empty optional, `None`."""

SMALL = 64
"""The most elements of a value that is taken for shape arithmetic."""


def dtype_of(x: Value) -> DType:
    return as_dtype(x.dtype)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of ONNX's floats of up to 8 bits or integers of up to 4."""
    return dtype.itemsize == 1 and dtype.name not in ("bool", "int8", "uint8")


def carrier(dtype: np.dtype[Any]) -> DType:
    """Ingle's dtype for an element type. It holds a narrow type's values exactly."""
    if not is_narrow(dtype):
        return as_dtype(dtype)
    if dtype.name.startswith("float"):
        return ingle.float32
    return ingle.uint8 if dtype.name.startswith("uint") else ingle.int8


def limits_of(dtype: np.dtype[Any]) -> Any:
    """`iinfo` or `finfo`, for narrow types too."""
    describe: Any = ml_dtypes.iinfo if carrier(dtype).is_integer else ml_dtypes.finfo
    return describe(dtype)


def carried(array: Array) -> Array:
    return array.astype(carrier(array.dtype).numpy, copy=False)


class Context:
    """One call of a model."""

    xp: Any = ingle

    def __init__(self, device: Any, values: dict[str, Value], floats: dict[DType, DType]) -> None:
        self.device = device
        self.values = values
        """By name, all that have been computed and are still needed."""
        self._floats = floats
        """After `Module.astype`, the file's float dtype and the one that has replaced it."""

    def dtype(self, declared: int | np.dtype[Any]) -> DType:
        """The dtype that stands for an element type."""
        dtype = carrier(numpy_dtype(declared) if isinstance(declared, int) else declared)
        return self._floats.get(dtype, dtype)

    def astype(self, x: Value, dtype: DType) -> Value:
        return ingle.astype(x, dtype, copy=False)

    def tensor(self, x: Value) -> Value:
        """A host array as a tensor. Any other value stays as it is."""
        if type(x) is not np.ndarray:
            return x
        x = self.in_model_dtype(x)
        if x.size == 1:  # It becomes a kernel's argument, with nothing to upload.
            return ingle.full(x.shape, x.item(), dtype=x.dtype, device=self.device)
        return ingle.asarray(x, device=self.device)

    def operand(self, x: Value) -> Value:
        """`tensor`, but a number for a 0-d array."""
        if type(x) is np.ndarray and not x.ndim:
            return self.in_model_dtype(x).item()
        return self.tensor(x)

    def in_model_dtype(self, x: Array) -> Array:
        target = self._floats and self._floats.get(dtype_of(x))
        if not target:
            return x
        # Masks are multiplied by the least float, and 0 times infinity would be NaN.
        limit = float(ingle.finfo(target).max)
        wide = x.astype(np.float64)
        return convert(np.where(abs(wide) < math.inf, wide.clip(-limit, limit), wide), target)


class _Host(Context):
    xp = np

    def astype(self, x: Value, dtype: DType) -> Value:
        return convert(np.asarray(x), dtype)

    def tensor(self, x: Value) -> Value:
        return x


HOST = _Host("cpu", {}, {})


def to_host(x: Value) -> Array:
    """A value's elements. For a tensor, this waits for the device."""
    return x if type(x) is np.ndarray else x.numpy()
