"""`TensorData`: a tensor's values on the host, apart from any device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DataError, MismatchError
from ingle.core.host_data import convert, to_array
from ingle.core.promotion import Defaults
from ingle.core.public import public
from ingle.core.shapes import Shape, ShapeLike, as_integers, check_shape
from ingle.core.tolerance import Tolerance

ALIGNMENT = 64
_DEFAULTS = Defaults(dtypes.float32, dtypes.int64)
_MISMATCHES_SHOWN = 5


def aligned_bytes(count: int) -> Array:
    """Uninitialised bytes that start on a cache line."""
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


@public("ingle")
class TensorData:
    """Immutable row-major bytes, with a shape and a dtype. `asarray` puts them on a device.

    Python floats become float32 and Python integers int64, unless `dtype` is given.
    """

    __slots__ = ("_array",)
    _array: Array

    def __init__(
        self, values: Any, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
    ) -> None:
        source = to_array(values, None if dtype is None else as_dtype(dtype), _DEFAULTS)
        shape = source.shape if shape is None else _as_shape(shape)
        if math.prod(shape) != source.size:
            raise DataError(f"TensorData: {source.size} values don't fill shape {shape}")
        self._array = aligned_bytes(source.nbytes).view(source.dtype).reshape(shape)
        self._array[...] = source.reshape(shape)
        self._array.flags.writeable = False

    @classmethod
    def _of(cls, array: Array) -> TensorData:
        """Take over an aligned, contiguous array."""
        data = object.__new__(cls)
        data._array = array
        array.flags.writeable = False
        return data

    @classmethod
    def from_bytes(cls, data: Any, shape: ShapeLike, dtype: DTypeLike) -> TensorData:
        """A copy of little-endian bytes, from any buffer."""
        shape, dtype = _as_shape(shape), as_dtype(dtype)
        try:
            raw = np.frombuffer(data, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise DataError(f"from_bytes: needs a contiguous buffer: {error}") from error
        wanted = math.prod(shape) * dtype.itemsize
        if raw.size != wanted:
            raise DataError(
                f"from_bytes: {dtype} of shape {shape} takes {wanted} bytes, not {raw.size}"
            )
        if dtype is dtypes.bool_ and raw.max(initial=0) > 1:
            raise DataError(f"from_bytes: a bool's byte is 0 or 1, not {raw.max()}")
        return cls(raw.view(dtype.numpy), shape)

    @property
    def shape(self) -> Shape:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> DType:
        return as_dtype(self._array.dtype)

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def bytes(self) -> memoryview:
        """The bytes themselves, read-only and aligned to 64."""
        return self._array.reshape(-1).view(np.uint8).data

    def numpy(self) -> Array:
        """A read-only array on the same bytes."""
        return self._array.view()

    def tolist(self) -> Any:
        return self._array.tolist()

    def convert(self, dtype: DTypeLike) -> TensorData:
        """The values in another dtype, by the rules of `astype`."""
        return TensorData(convert(self._array, as_dtype(dtype)))

    def assert_eq(self, other: Any, *, strict: bool = True) -> None:
        """Raise unless the values are equal; with `strict`, the dtypes too. NaN equals NaN."""
        if strict and (dtype := self._like(other).dtype) is not self.dtype:
            raise MismatchError(f"the dtypes differ: {self.dtype} and {dtype}")
        self.assert_approx_eq(other, Tolerance.exact())

    def assert_approx_eq(self, other: Any, tolerance: Tolerance | None = None) -> None:
        """Raise unless the shapes are equal and the values agree within `tolerance`."""
        tolerance = Tolerance() if tolerance is None else tolerance
        if not isinstance(tolerance, Tolerance):
            raise ArgumentTypeError(f"assert_approx_eq: needs a Tolerance, not {tolerance!r}")
        mine, theirs = self._array, self._like(other)._array
        if mine.shape != theirs.shape:
            raise MismatchError(f"the shapes differ: {mine.shape} and {theirs.shape}")
        places = np.argwhere(~tolerance.accepts(mine, theirs))
        if len(places):
            shown = [tuple(place) for place in places[:_MISMATCHES_SHOWN].tolist()]
            lines = "".join(f"\n  at {at}: {mine[at]} and {theirs[at]}" for at in shown)
            raise MismatchError(
                f"{len(places)} of {mine.size} values are beyond {tolerance}:{lines}"
            )

    def _like(self, other: Any) -> TensorData:
        """Python numbers take this dtype, where it is of their kind."""
        if isinstance(other, TensorData):
            return other
        floats = self.dtype if self.dtype.kind == "float" else dtypes.float64
        integers = self.dtype if self.dtype.is_integer else dtypes.int64
        return TensorData(to_array(other, None, Defaults(floats, integers)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorData):
            return NotImplemented
        return (self.shape, self.dtype, self.bytes) == (other.shape, other.dtype, other.bytes)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.bytes.tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorData.from_bytes, (self.bytes.tobytes(), self.shape, self.dtype.name)

    def __repr__(self) -> str:
        values = np.array2string(self._array, separator=", ", prefix="TensorData(")
        return f"TensorData({values}, shape={self.shape}, dtype={self.dtype})"


def _as_shape(shape: ShapeLike) -> Shape:
    return check_shape("TensorData", as_integers("TensorData", "shape", shape))
