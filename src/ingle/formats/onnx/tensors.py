"""A model's stored tensors as arrays, checked against the bytes that its files really hold."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.files import brief, reading
from ingle.core.shapes import MAX_RANK

MAX_INFLATION, SPARE_BYTES = 8, 64 << 20
"""Arrays may take this many times their files' size, since an int64 can be stored in one byte,
and this much more. That bounds sparse tensors, and tensors that share their bytes."""

_PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


def numpy_dtype(element_type: int) -> np.dtype[Any]:
    if element_type not in helper.get_all_tensor_dtypes():
        raise DataError(f"{element_type} is none of ONNX's element types")
    return helper.tensor_dtype_to_np_dtype(element_type)


class TensorReader:
    def __init__(self, path: Path | None, file_size: int) -> None:
        """`path` is the model's file, beside which its external data lies."""
        self._path = path
        self._bytes_left = MAX_INFLATION * file_size + SPARE_BYTES
        self._files: dict[tuple[int, int], Array] = {}

    def dense(self, tensor: TensorProto) -> Array:
        label, dtype = f"tensor '{brief(tensor.name)}'", numpy_dtype(tensor.data_type)
        shape = _shape(label, tensor.dims)
        bits = _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
        size = (math.prod(shape) * bits + 7) // 8
        stored = None
        if tensor.data_location == TensorProto.EXTERNAL:
            stored = self._external(label, tensor, size)
        elif tensor.HasField("raw_data"):
            stored = np.frombuffer(tensor.raw_data, np.uint8)
        if stored is not None and stored.size != size:
            raise DataError(f"{label} of shape {shape} needs {size} bytes, but has {stored.size}")
        self._charge(label, math.prod(shape) * dtype.itemsize)
        if stored is None:
            return numpy_helper.to_array(tensor)
        if dtype.name in _PACKED_BITS:
            packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=stored.tobytes())
            return numpy_helper.to_array(packed)
        array = stored != 0 if dtype.kind == "b" else stored.view(dtype)
        return np.require(array.reshape(shape), requirements="A")

    def sparse(self, tensor: SparseTensorProto) -> Array:
        label = f"tensor '{brief(tensor.values.name)}'"
        shape = _shape(label, tensor.dims)
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        self._charge(label, math.prod(shape) * values.itemsize)
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), shape))
        array = np.zeros(shape, values.dtype)
        array.reshape(-1)[indices] = values
        return array

    def _charge(self, label: str, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise DataError(
                f"with {label}, its tensors take over {MAX_INFLATION} times the size of its files"
            )

    def _external(self, label: str, tensor: TensorProto, size: int) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = fields.get("location", "")
        contents = self._mapped(self._locate(label, location))
        start, length = int(fields.get("offset", 0)), int(fields.get("length", 0)) or size
        if start < 0 or length < 0 or start + length > contents.size:
            raise DataError(
                f"{label} needs bytes {start} to {start + length} of '{brief(location)}', "
                f"which has {contents.size}"
            )
        return contents[start : start + length]

    def _locate(self, label: str, location: str) -> Path:
        """The real path of a data file, which must be in the model's folder or below it.

        A download cache links the model and its data into one store, so a link may also lead to
        a file right beside the model's real file.
        """
        refusal = DataError(f"{label} is stored in '{brief(location)}', outside the model's folder")
        relative = Path(location)
        if self._path is None or relative.anchor or ".." in relative.parts:
            raise refusal
        folder = self._path.parent.resolve()
        target = Path(os.path.realpath(folder / relative))
        if not target.is_relative_to(folder) and target.parent != self._path.resolve().parent:
            raise refusal
        if not os.path.isfile(target):
            raise DataError(f"{label} is stored in '{brief(location)}', but there is no such file")
        return target

    def _mapped(self, path: Path) -> Array:
        """A file's bytes, which take no memory until they are used."""
        with reading(path):
            status = path.stat()
            key = status.st_dev, status.st_ino  # So that links don't count a file twice.
            if key not in self._files:
                mapped = np.memmap(path, mode="r") if status.st_size else np.empty(0, np.uint8)
                self._files[key] = np.asarray(mapped)
                self._bytes_left += MAX_INFLATION * status.st_size
        return self._files[key]


def _shape(label: str, sizes: Any) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
        raise DataError(f"{label} has the impossible shape {brief(tuple(sizes))}")
    return tuple(sizes)
