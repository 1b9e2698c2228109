"""How one tensor, plain or quantized, lies in a safetensors file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ingle.core.dtypes import Array, as_dtype
from ingle.core.errors import ArgumentTypeError, DataError
from ingle.core.files import MALFORMED, reason
from ingle.core.quant_scheme import CALIBRATIONS, QuantScheme, choice
from ingle.core.shapes import as_integers, check_shape
from ingle.formats.safetensors.header import DTYPES, Header
from ingle.formats.weights.entries import StoredQuantized, StoredTensor
from ingle.formats.weights.snapshot import Snapshot
from ingle.functions.quantized.packed import Encoding
from ingle.functions.quantized.tensor import QuantizedTensor
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import Spec
from ingle.tensor.tensor import Tensor

Value: TypeAlias = "Tensor | Array"

QUANTIZED_KEY, QUANTIZED_VERSION = "ingle.quantized", 1


class _Parts(NamedTuple):
    """A quantized tensor, whose parts are stored as plain ones."""

    encoding: Encoding
    parts: list[StoredTensor]

    def read(self, file: Snapshot) -> list[Array]:
        return [part.numpy() for part in self.parts]


def entries_of(file: Snapshot, header: Header) -> dict[str, StoredTensor]:
    entries = {name: StoredTensor(file, extent) for name, extent in header.extents.items()}
    if (text := header.metadata.get(QUANTIZED_KEY)) is None:
        return entries
    try:
        record = json.loads(text)
        if record["version"] != QUANTIZED_VERSION:
            raise DataError(f"they are in version {record['version']}, not {QUANTIZED_VERSION}")
        for name, fields in record["tensors"].items():
            entries[name] = _joined(name, _encoding_from(fields), entries)
    except MALFORMED as error:
        raise DataError(
            f"{file.path}: its quantized tensors can't be read: {reason(error)}"
        ) from None
    return entries


def _joined(name: str, encoding: Encoding, entries: dict[str, StoredTensor]) -> StoredTensor:
    if name in entries:
        raise DataError(f"{name} is also a plain tensor")
    parts = []
    for suffix, spec in encoding.part_specs.items():
        part = entries.pop(f"{name}.{suffix}", None)
        if part is None or Spec(part.shape, part.dtype) != spec:
            raise DataError(f"{name}.{suffix} must be {spec.dtype} {spec.shape}, but is {part}")
        parts.append(part)
    return StoredQuantized(parts[0]._file, _Parts(encoding, parts))


def _encoding_from(fields: dict[str, Any]) -> Encoding:
    shape, order = (as_integers("load", key, fields[key]) for key in ("shape", "order"))
    if sorted(order) != list(range(len(shape))):
        raise DataError(f"{order} isn't an order of the axes of {shape}")
    calibration = choice("calibration", fields["calibration"], CALIBRATIONS)
    scheme, dtype = QuantScheme(**fields["scheme"]), as_dtype(fields["dtype"])
    check_kind("load", dtype, FLOAT)
    return Encoding(scheme, calibration, check_shape("load", shape), dtype, order)


def _fields_of(encoding: Encoding) -> dict[str, Any]:
    scheme = dataclasses.asdict(encoding.scheme)
    if scheme["super_block"] is None:
        del scheme["super_block"]
    return encoding._asdict() | {"scheme": scheme, "dtype": encoding.dtype.name}


def values_of(tensors: Mapping[str, Value]) -> tuple[dict[str, Value], dict[str, str]]:
    """What to write: plain values, and the metadata that describes the quantized ones."""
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
    for name, value in values.items():
        _check(name, value)
    return values, {QUANTIZED_KEY: record} if quantized else {}


def _check(name: str, value: Value) -> None:
    if not isinstance(value, Tensor | np.ndarray):
        raise ArgumentTypeError(f"save: {name!r} is a {type(value).__name__}, not a tensor")
    if name == "__metadata__":
        raise DataError("save: safetensors reserves the name '__metadata__'")
    check_shape(f"save: {name!r}", value.shape)
    if as_dtype(value.dtype) not in DTYPES.values():
        raise DataError(f"save: {name!r} is {value.dtype}, which safetensors can't hold")
