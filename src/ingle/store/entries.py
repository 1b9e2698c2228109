"""How one tensor, plain or quantized, lies in a safetensors file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (safetensors asks NumPy for "bfloat16" by name)
import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DataError
from ingle.core.quant_scheme import CALIBRATIONS, QuantScheme, choice
from ingle.core.shapes import Shape, as_integers, check_shape
from ingle.functions.creation import asarray
from ingle.functions.quantized.packed import Encoding, Packed
from ingle.functions.quantized.tensor import QuantizedTensor, from_packed
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import Spec
from ingle.tensor.device import DeviceLike, as_device
from ingle.tensor.tensor import Tensor

QUANTIZED_KEY, QUANTIZED_VERSION = "ingle.quantized", 1

_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
_DTYPES = {"BOOL": dtypes.bool_, "BF16": dtypes.bfloat16} | {
    f"{_PREFIXES[dtype.kind]}{dtype.bits}": dtype
    for dtype in dtypes.ALL
    if dtype not in (dtypes.bool_, dtypes.bfloat16, dtypes.complex128)
}


class StoredTensor:
    """A tensor in a file. Its shape and dtype are known, and its values are read on request."""

    scheme: QuantScheme | None = None

    def __init__(self, file: Any, name: str) -> None:
        header = file.get_slice(name)
        if header.get_dtype() not in _DTYPES:
            raise DataError(f"{name!r} is stored as {header.get_dtype()}, not as a dtype of Ingle")
        self.shape: Shape = tuple(header.get_shape())
        self.dtype: DType = _DTYPES[header.get_dtype()]
        self._file, self._name = file, name

    def numpy(self) -> Array:
        """The values, as an array."""
        return self._file.get_tensor(self._name)  # type: ignore[no-any-return]

    def load(self, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
        """The values, as a tensor."""
        return asarray(self.numpy(), dtype=dtype, device=device)

    def __repr__(self) -> str:
        return f"StoredTensor(shape={self.shape}, dtype={self.dtype})"


class _StoredQuantized(StoredTensor):
    def __init__(self, encoding: Encoding, parts: list[StoredTensor]) -> None:
        self.shape, self.dtype, self.scheme = encoding.spec.shape, encoding.dtype, encoding.scheme
        self._encoding, self._parts = encoding, parts

    def numpy(self) -> Array:
        return self.load().numpy()

    def load(self, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
        encoding = self._encoding._replace(dtype=self.dtype if dtype is None else as_dtype(dtype))
        check_kind("loading a quantized tensor", encoding.dtype, FLOAT)
        parts = tuple(part.load(device=device) for part in self._parts)
        return from_packed(Packed(encoding, parts), as_device(device))


def entries_of(file: Any) -> dict[str, StoredTensor]:
    entries = {name: StoredTensor(file, name) for name in file.keys()}  # noqa: SIM118
    if (text := (file.metadata() or {}).get(QUANTIZED_KEY)) is None:
        return entries
    try:
        record = json.loads(text)
        if record["version"] != QUANTIZED_VERSION:
            raise DataError(f"they are in version {record['version']}, not {QUANTIZED_VERSION}")
        for name, fields in record["tensors"].items():
            entries[name] = _joined(name, _encoding_from(fields), entries)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"the file's quantized tensors can't be read: {error}") from error
    return entries


def _joined(name: str, encoding: Encoding, entries: dict[str, StoredTensor]) -> StoredTensor:
    parts = []
    for suffix, spec in encoding.part_specs.items():
        part = entries.pop(f"{name}.{suffix}", None)
        if part is None or Spec(part.shape, part.dtype) != spec:
            raise DataError(f"{name}.{suffix} must be {spec.dtype} {spec.shape}, but is {part}")
        parts.append(part)
    return _StoredQuantized(encoding, parts)


def _encoding_from(fields: dict[str, Any]) -> Encoding:
    shape, order = (as_integers("load", key, fields[key]) for key in ("shape", "order"))
    if sorted(order) != list(range(len(shape))):
        raise DataError(f"{order} isn't an order of the axes of {shape}")
    calibration = choice("calibration", fields["calibration"], CALIBRATIONS)
    scheme, dtype = QuantScheme(**fields["scheme"]), as_dtype(fields["dtype"])
    return Encoding(scheme, calibration, check_shape("load", shape), dtype, order)


def _fields_of(encoding: Encoding) -> dict[str, Any]:
    plain = {"scheme": dataclasses.asdict(encoding.scheme), "dtype": encoding.dtype.name}
    return encoding._asdict() | plain


def arrays_of(tensors: Mapping[str, Tensor | Array]) -> tuple[dict[str, Array], dict[str, str]]:
    """What to write: the arrays, and the metadata that describes the quantized ones."""
    values, quantized = dict(tensors), {}
    for name, tensor in tensors.items():
        if isinstance(tensor, QuantizedTensor):
            encoding, parts = tensor._packed
            names = [f"{name}.{suffix}" for suffix in encoding.part_specs]
            if taken := [each for each in names if each in tensors]:
                raise DataError(f"save: the quantized {name!r} needs the name {taken[0]!r}")
            values.update(zip(names, parts, strict=True))
            quantized[name] = _fields_of(encoding)
            del values[name]
    record = json.dumps({"version": QUANTIZED_VERSION, "tensors": quantized})
    arrays = {name: _as_array(name, value) for name, value in values.items()}
    return arrays, {QUANTIZED_KEY: record} if quantized else {}


def _as_array(name: str, value: Tensor | Array) -> Array:
    if not isinstance(value, Tensor | np.ndarray):
        raise ArgumentTypeError(f"save: {name!r} is a {type(value).__name__}, not a tensor")
    if name == "__metadata__":
        raise DataError("save: safetensors reserves the name '__metadata__'")
    if as_dtype(value.dtype) not in _DTYPES.values():
        raise DataError(f"save: {name!r} is {value.dtype}, which safetensors can't hold")
    return np.asarray(value, order="C")  # The library writes the memory as it lies.
