"""The header of a safetensors file: where each tensor lies, and in what form.

The format's own library maps the file, and can't give NumPy the floats narrower than 16 bits.
"""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import DataError, ShapeError
from ingle.core.files import brief
from ingle.core.shapes import MAX_RANK, Shape, check_shape
from ingle.formats.safetensors.snapshot import Snapshot

_PREFIX_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write",
    b"version ": "a Git LFS pointer; git lfs pull fetches its data",
    b"GGUF": "a GGUF file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89INGLE": "a captured graph",
}


class Element(NamedTuple):
    """A dtype of the format."""

    dtype: DType
    """Ingle's own, or one that holds every value exactly."""
    bits: int
    narrow: Any = None
    """NumPy's name for it, if Ingle has none."""

    def decoded(self, data: Array) -> Array:
        if self.dtype is dtypes.bool_:
            np.minimum(data, 1, out=data)  # Kernels count on 0 and 1.
        if self.narrow is None:
            return data.view(self.dtype.numpy)
        return np.asarray(_unpacked(data, self.bits).view(self.narrow), self.dtype.numpy)


_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
DTYPES = {"BOOL": dtypes.bool_, "BF16": dtypes.bfloat16} | {
    f"{_PREFIXES[dtype.kind]}{dtype.bits}": dtype
    for dtype in dtypes.ALL
    if dtype not in (dtypes.bool_, dtypes.bfloat16, dtypes.complex128)
}
_ELEMENTS = {name: Element(dtype, 8 * dtype.itemsize) for name, dtype in DTYPES.items()} | {
    "F4": Element(dtypes.float32, 4, ml_dtypes.float4_e2m1fn),
    "F6_E2M3": Element(dtypes.float32, 6, ml_dtypes.float6_e2m3fn),
    "F6_E3M2": Element(dtypes.float32, 6, ml_dtypes.float6_e3m2fn),
    "F8_E4M3": Element(dtypes.float32, 8, ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": Element(dtypes.float32, 8, ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": Element(dtypes.float32, 8, ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": Element(dtypes.float32, 8, ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": Element(dtypes.float32, 8, ml_dtypes.float8_e8m0fnu),
}


def _unpacked(data: Array, bits: int) -> Array:
    """A byte for each code of a little-endian stream of bits."""
    if bits == 8:
        return data
    groups = data.reshape(-1, math.lcm(bits, 8) // 8)
    codes = np.empty((len(groups), math.lcm(bits, 8) // bits), np.uint8)
    for place in range(codes.shape[1]):
        byte, shift = divmod(place * bits, 8)
        codes[:, place] = groups[:, byte] >> shift
        if shift + bits > 8:
            codes[:, place] |= groups[:, byte + 1] << (8 - shift)
    codes &= 2**bits - 1
    return codes.reshape(-1)


class Extent(NamedTuple):
    """One tensor's bytes in the file."""

    start: int
    nbytes: int
    shape: Shape
    element: Element


class Header(NamedTuple):
    extents: dict[str, Extent]
    metadata: dict[str, str]


def starts_like_safetensors(file: Snapshot) -> bool:
    """The header's length has four high bytes of zero, which no text has in any encoding."""
    return file.size >= _PREFIX_BYTES and not file.read(4, 4).any()


def read_header(file: Snapshot) -> Header:
    prefix = file.read(0, min(file.size, _PREFIX_BYTES)).tobytes()
    length = int.from_bytes(prefix, "little")
    if length > _MAX_HEADER_BYTES:
        kinds = (kind for magic, kind in _OTHER_FILES.items() if prefix.startswith(magic))
        kind = next(kinds, "damaged, or a file of some other kind")
        raise DataError(f"{file.path} isn't a safetensors file: it is {kind}")
    start = _PREFIX_BYTES + length
    text = file.read(_PREFIX_BYTES, length).tobytes() if start <= file.size else None
    try:
        if text is None:
            raise DataError(f"it ends within its header, after {file.size:,} bytes")
        header = _parsed(text, start)
        _check_coverage(header.extents, start, file.size)
    except DataError as error:
        raise DataError(f"{file.path} isn't a whole safetensors file: {error}") from None
    return header


def _parsed(text: bytes, start: int) -> Header:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise DataError("its header isn't a JSON object")
    metadata = fields.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(type(each) is str for each in metadata.values()):
        raise DataError("its metadata must all be strings")
    extents = {}
    for name in sorted(fields):
        try:
            extents[name] = _extent(fields[name], start)
        except DataError as error:
            raise DataError(f"the tensor '{brief(name)}' {error}") from None
    return Header(extents, metadata)


def _extent(fields: Any, start: int) -> Extent:
    try:
        dtype, sizes, (begin, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
    except (LookupError, TypeError, ValueError):
        dtype = sizes = begin = end = None
    if (type(dtype), type(sizes), type(begin), type(end)) != (str, list, int, int):
        raise DataError("needs a dtype, a shape and two data offsets")
    if dtype not in _ELEMENTS:
        raise DataError(f"has the unknown dtype '{brief(dtype, 20)}'")
    try:
        shape, element = check_shape("load", tuple(sizes)), _ELEMENTS[dtype]
    except (ShapeError, ValueError):  # Python refuses to print the longest integers.
        raise DataError(
            f"has an impossible shape: the limits are {MAX_RANK} axes, whole sizes from 0, and "
            "2**56 elements"
        ) from None
    if math.prod(shape) * element.bits != 8 * (end - begin):
        raise DataError(f"has data offsets that don't fit {dtype} of shape {shape}")
    return Extent(start + begin, end - begin, shape, element)


def _check_coverage(extents: dict[str, Extent], start: int, size: int) -> None:
    """The format allows no gap and no overlap."""
    end = start
    for begin, nbytes in sorted(extent[:2] for extent in extents.values()):
        if begin != end:
            raise DataError(f"its tensors overlap or leave a gap, near byte {end:,}")
        end += nbytes
    if end != size:
        raise DataError(f"it has {size:,} bytes, and its header describes {end:,}")
