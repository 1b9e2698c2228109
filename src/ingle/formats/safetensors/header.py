"""The header of a safetensors file: where each tensor lies, and in what form.

The format's own library maps the file, and can't give NumPy the floats narrower than 16 bits.
"""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

from ingle.core import dtypes
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.formats.weights.elements import Element, element_of
from ingle.formats.weights.entries import Extent, checked_shape
from ingle.formats.weights.snapshot import Snapshot

_PREFIX_BYTES = 8
MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
_OTHER_FILES = {
    b"version ": "a Git LFS pointer; git lfs pull fetches its data",
    b"\x89HDF": "an HDF5 file",
    b"././@Pax": "a tar archive, as PyTorch wrote before 2017",
    b"lmgg": "in llama.cpp's format from before GGUF",
    b"tjgg": "in llama.cpp's format from before GGUF",
    b"\x89INGLE": "a captured graph",
}


_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
DTYPES = {"BOOL": dtypes.bool_, "BF16": dtypes.bfloat16} | {
    f"{_PREFIXES[dtype.kind]}{dtype.bits}": dtype
    for dtype in dtypes.ALL
    if dtype not in (dtypes.bool_, dtypes.bfloat16, dtypes.complex128)
}
_ELEMENTS = {name: element_of(dtype) for name, dtype in DTYPES.items()} | {
    "F4": Element(dtypes.float32, 4, "float4_e2m1fn"),
    "F6_E2M3": Element(dtypes.float32, 6, "float6_e2m3fn"),
    "F6_E3M2": Element(dtypes.float32, 6, "float6_e3m2fn"),
    "F8_E4M3": Element(dtypes.float32, 8, "float8_e4m3fn"),
    "F8_E4M3FNUZ": Element(dtypes.float32, 8, "float8_e4m3fnuz"),
    "F8_E5M2": Element(dtypes.float32, 8, "float8_e5m2"),
    "F8_E5M2FNUZ": Element(dtypes.float32, 8, "float8_e5m2fnuz"),
    "F8_E8M0": Element(dtypes.float32, 8, "float8_e8m0fnu"),
}


class Header(NamedTuple):
    extents: dict[str, Extent]
    metadata: dict[str, str]


def starts_like_safetensors(file: Snapshot) -> bool:
    """The header's length has four high bytes of zero, which no text has in any encoding."""
    return file.size >= _PREFIX_BYTES and not file.read(4, 4).any()


def read_header(file: Snapshot) -> Header:
    prefix = file.read(0, min(file.size, _PREFIX_BYTES)).tobytes()
    length = int.from_bytes(prefix, "little")
    if length > MAX_HEADER_BYTES:
        kinds = (kind for magic, kind in _OTHER_FILES.items() if prefix.startswith(magic))
        kind = next(kinds, "damaged, or a file of some other kind")
        raise DataError(f"{file.path} isn't safetensors, PyTorch's, GGUF or NumPy's: it is {kind}")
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
    shape, element = checked_shape(sizes), _ELEMENTS[dtype]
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
