"""PyTorch's tensors: strided views of storages, which lie beside the pickle."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.shapes import Shape
from ingle.formats.pytorch.pickles import PERSISTENT, Global, Instance
from ingle.formats.weights.archive import Member
from ingle.formats.weights.elements import Element, element_of
from ingle.formats.weights.entries import checked_shape
from ingle.formats.weights.snapshot import Snapshot

_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
DTYPES = {f"torch.{dtype}": element_of(dtype) for dtype in dtypes.ALL} | {
    f"torch.float8_{name}": Element(dtypes.float32, 8, f"float8_{name}") for name in _FLOAT8
}
_STORAGE_DTYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
STORAGES = {"torch.storage.UntypedStorage": DTYPES["torch.uint8"]} | {
    f"{module}.{kind}Storage": DTYPES[f"torch.{dtype}"]
    for kind, dtype in _STORAGE_DTYPES.items()
    for module in ("torch", "torch.cuda")
}
MAKERS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}


class Storage(NamedTuple):
    key: str
    element: Element
    start: int
    """In elements. Before version 0.4, a storage could itself be a view."""


class View(NamedTuple):
    """A tensor's place in a storage. The offset and the strides count elements."""

    member: Member
    element: Element
    offset: int
    shape: Shape
    strides: Shape
    is_big_endian: bool
    flags: frozenset[str]
    """PyTorch conjugates and negates lazily, and saves a flag for each."""

    @property
    def span(self) -> tuple[int, int]:
        """The first byte, and how many there are up to the end of the last element."""
        if 0 in self.shape:
            return 0, 0
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        width = self.element.bits // 8
        return self.offset * width, (last + 1) * width

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.dtype.itemsize

    def read(self, file: Snapshot) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, self.element.dtype.numpy)
        data = self.member.read(file, *self.span)
        if self.is_big_endian and self.element.bits > 8:
            data.view(f"u{dtypes.real_part(self.element.dtype).itemsize}").byteswap(inplace=True)
        flat = self.element.decoded(data)
        if "conj" in self.flags and flat.dtype.kind == "c":
            np.conjugate(flat, out=flat)
        if "neg" in self.flags and flat.dtype.kind != "b":
            np.negative(flat, out=flat)
        strides = [stride * flat.itemsize for stride in self.strides]
        strided = np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), strides=strides)
        return np.asarray(strided, order="C")


def storage_of(reference: Any) -> Storage:
    match reference:
        case Instance(maker, (("storage", Global(kind), str(key), _, _, *view),)) if (
            maker == PERSISTENT and kind in STORAGES
        ):
            match view:
                case [] | [None]:
                    return Storage(key, STORAGES[kind], 0)
                case [(_, int(start), _)]:
                    return Storage(key, STORAGES[kind], start)
    raise DataError("has no storage")


def view_of(tensor: Instance, find: Callable[[str], Member | None], is_big_endian: bool) -> View:
    """From a call of one of `MAKERS`. An error's text continues a sentence that names it."""
    match tensor.arguments:
        case (reference, int(offset), tuple(sizes), tuple(strides), *rest):
            storage, shape = storage_of(reference), checked_shape(sizes)
        case _:
            raise DataError("lacks a storage, an offset, a shape or strides")
    element, extras = storage.element, rest[2:]  # Past requires_grad and the hooks.
    if tensor.maker.endswith("_v3"):
        match extras:
            case [Global(name), *extras] if name in DTYPES:
                element = DTYPES[name]
            case _:
                raise DataError("has no dtype")
    numbers = (offset, storage.start, *strides)
    if len(strides) != len(shape) or not all(type(n) is int and 0 <= n < 2**63 for n in numbers):
        raise DataError("has an impossible offset or strides")
    if (member := find(storage.key)) is None:
        raise DataError("has a storage that the file lacks")
    strides = tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
    offset += storage.start
    view = View(member, element, offset, shape, strides, is_big_endian, _flags(extras))
    if sum(view.span) > member.size:
        raise DataError(f"reaches past the end of its storage, which has {member.size:,} bytes")
    return view


def _flags(extras: list[Any]) -> frozenset[str]:
    items = extras[0].items[:4] if extras and isinstance(extras[0], Instance) else []
    pairs = zip(items[::2], items[1::2], strict=False)
    return frozenset(name for name, is_set in pairs if name in ("conj", "neg") and is_set)
