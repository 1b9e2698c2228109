"""The tensors of a GGUF file. Quantized ones are repacked on reading, and no value changes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.core.shapes import Shape
from ingle.formats.gguf.header import Listing, read_header
from ingle.formats.gguf.types import BLOCK_TYPES, BlockType
from ingle.formats.weights.allowance import Allowance
from ingle.formats.weights.elements import Element, element_of
from ingle.formats.weights.entries import Contents, Extent, StoredQuantized, StoredTensor
from ingle.formats.weights.snapshot import Snapshot
from ingle.functions.quantized.packed import Encoding
from ingle.functions.quantized.packing import pack_on_host

_PLAIN_TYPES = {0: dtypes.float32, 1: dtypes.float16, 28: dtypes.float64, 30: dtypes.bfloat16}
_PLAIN_TYPES |= dict(enumerate(dtypes.SIGNED, 24))
_OTHER_TYPES = {9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S"}
_OTHER_TYPES |= {21: "IQ3_S", 22: "IQ2_S", 29: "IQ1_M", 41: "Q1_0"}
_PIECE_ELEMENTS = 2**18
"""Repacking is quickest while its temporaries fit the cache."""


class _Blocks(NamedTuple):
    start: int
    nbytes: int
    shape: Shape
    type_number: int

    @property
    def encoding(self) -> Encoding:
        scheme, order = BLOCK_TYPES[self.type_number].scheme, tuple(range(len(self.shape)))
        return Encoding(scheme, "search", self.shape, dtypes.float32, order)

    def read(self, file: Snapshot) -> list[Array]:
        kind, specs = BLOCK_TYPES[self.type_number], self.encoding.part_specs
        parts = {name: np.empty(spec.shape, spec.dtype.numpy) for name, spec in specs.items()}
        width, step = kind.fields.itemsize, _PIECE_ELEMENTS // kind.elements
        count = self.nbytes // width
        for first in range(0, count, step):
            data = file.read(self.start + first * width, min(step, count - first) * width)
            for name, piece in self._repacked(kind, data.view(kind.fields)).items():
                rows = parts[name].reshape(count, -1)[first : first + step]
                rows[...] = piece.view(rows.dtype).reshape(rows.shape)
        return list(parts.values())

    def _repacked(self, kind: BlockType, blocks: Array) -> dict[str, Array]:
        coding, parts = self.encoding.coding, kind.decode(blocks)
        planes = pack_on_host(parts["codes"], coding.run, coding.form)
        return parts | dict(zip(coding.plane_names, planes, strict=True))


class _Unreadable(NamedTuple):
    """A tensor of some other type. The file's metadata and its other tensors can still be read."""

    shape: Shape
    fault: str
    element: Element = element_of(dtypes.float32)

    def read(self, file: Snapshot) -> Array:
        raise DataError(f"{file.path}: {self.fault}")


def read(file: Snapshot, allowance: Allowance) -> Contents:
    tensors, metadata = read_header(file)
    entries, end = {}, 0
    for name, listing in sorted(tensors.items(), key=lambda item: item[1].start):
        entries[name], nbytes = _entry(file, brief(name, 80), listing)
        if nbytes and listing.start < end:
            raise DataError(f"'{brief(name, 80)}' overlaps another tensor")
        end = max(end, listing.start + nbytes) if nbytes else end
        if end > file.size:
            raise DataError(f"it is cut: it has {file.size:,} bytes, and its tensors need {end:,}")
        allowance.spend(nbytes)
    return Contents({name: entries[name] for name in tensors}, metadata)


def _entry(file: Snapshot, name: str, listing: Listing) -> tuple[StoredTensor, int]:
    """With its bytes in the file."""
    shape, number, start = listing
    if dtype := _PLAIN_TYPES.get(number):
        nbytes = math.prod(shape) * dtype.itemsize
        return StoredTensor(file, Extent(start, nbytes, shape, element_of(dtype))), nbytes
    if (kind := BLOCK_TYPES.get(number)) is None:
        fault = f"'{name}' has GGUF's type {_OTHER_TYPES.get(number, number)}, which isn't read"
        return StoredTensor(file, _Unreadable(shape, fault), may_fail=True), 0
    if not shape or shape[-1] % kind.elements:
        raise DataError(
            f"'{name}' is {kind.name}, whose blocks of {kind.elements} don't divide its rows"
        )
    nbytes = math.prod(shape) // kind.elements * kind.fields.itemsize
    return StoredQuantized(file, _Blocks(start, nbytes, shape, number)), nbytes
