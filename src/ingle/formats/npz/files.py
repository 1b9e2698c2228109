"""Arrays from `numpy.save`, `savez` and `savez_compressed`. NumPy parses each array's header."""

from __future__ import annotations

import io
import math
import warnings
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ingle.core.dtypes import Array, as_dtype
from ingle.core.errors import DataError, DTypeError
from ingle.core.files import brief
from ingle.core.shapes import Shape
from ingle.formats.weights.allowance import Allowance
from ingle.formats.weights.archive import Member
from ingle.formats.weights.elements import Element, element_of
from ingle.formats.weights.entries import LONE_NAME, Contents, StoredTensor, checked_shape
from ingle.formats.weights.snapshot import Snapshot

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 4096
_STRING_BYTES = 128
"""What Python spends on a string in a list, beside its text."""


class _Array(NamedTuple):
    member: Member
    header: bytes
    shape: Shape
    stored: np.dtype[Any]
    is_fortran: bool

    @property
    def element(self) -> Element:
        return element_of(as_dtype(self.stored.newbyteorder("=")))

    def read(self, file: Snapshot) -> Array:
        offset = len(self.header)
        data = self.member.read(file, offset, self.member.size - offset, zlib.crc32(self.header))
        if self.stored.kind == "b":
            data = self.element.decoded(data)
        array = np.ndarray(self.shape, self.stored, data, order="F" if self.is_fortran else "C")
        return np.asarray(array, self.stored.newbyteorder("="), order="C")


def read_npy(file: Snapshot, allowance: Allowance) -> Contents:
    whole = Member(LONE_NAME, 0, file.size, file.size)
    return read_npz(file, {f"{LONE_NAME}.npy": whole}, allowance)


def read_npz(file: Snapshot, members: Mapping[str, Member], allowance: Allowance) -> Contents:
    """Arrays of strings go to the metadata."""
    found = Contents({}, {})
    for path, member in members.items():
        if not path.endswith(".npy"):
            continue
        allowance.spend(member.size)
        name = path.removesuffix(".npy")
        try:
            array = _described(file, member)
            if array.stored.kind in "SU":
                found.metadata[name] = _strings(file, array, allowance)
            else:
                found.entries[name] = StoredTensor(file, array, member.may_fail)
        except DTypeError:
            dtype = brief(array.stored, 40)
            raise DataError(f"'{brief(name, 80)}' is {dtype}, which no tensor can be") from None
        except _HeaderError as error:
            raise DataError(f"'{brief(name, 80)}' {error}") from None
    return found


class _HeaderError(Exception):
    """Its text continues a sentence that names the array."""


def _described(file: Snapshot, member: Member) -> _Array:
    start = member.read(file, 0, min(member.size, _MAX_HEADER_BYTES)).tobytes()
    stream = io.BytesIO(start)
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            sizes, is_fortran, dtype = read_header(stream)
        shape = checked_shape(sizes)
    except Exception:  # NumPy lets through whatever Python's parser and its own dtypes raise.
        raise _HeaderError("has a damaged header, or an impossible shape") from None
    if dtype.hasobject:
        raise _HeaderError("holds pickled objects, and reading those could run code")
    needed, given = math.prod(shape) * dtype.itemsize, member.size - stream.tell()
    if needed != given:
        raise _HeaderError(f"has {given:,} bytes, but its shape and dtype need {needed:,}")
    return _Array(member, start[: stream.tell()], shape, dtype, is_fortran)


def _strings(file: Snapshot, array: _Array, allowance: Allowance) -> Any:
    allowance.spend(math.prod(filter(None, array.shape)) * _STRING_BYTES * max(len(array.shape), 1))
    values = array.read(file)
    if values.dtype.kind == "U" and values.nbytes and values.ravel().view("u4").max() > 0x10FFFF:
        raise _HeaderError("isn't text")
    return values.tolist()
