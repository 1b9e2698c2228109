"""Tensors that lie in a file, and are read on request."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ingle.core.dtypes import Array, DType, DTypeLike, as_dtype
from ingle.core.errors import DataError, ShapeError
from ingle.core.host_data import to_array
from ingle.core.quant_scheme import QuantScheme
from ingle.core.shapes import MAX_RANK, Shape, check_shape
from ingle.device.device import Device, DeviceLike, as_device
from ingle.formats.weights.elements import Element
from ingle.formats.weights.snapshot import Snapshot
from ingle.functions.creation import asarray
from ingle.functions.quantized.packed import Encoding, Packed
from ingle.functions.quantized.tensor import from_packed
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import Spec
from ingle.tensor.host import from_array
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type

_SAMPLE_BYTES = 1 << 16


class Location(Protocol):
    """Where a format keeps a tensor's values. It must pickle."""

    @property
    def shape(self) -> Shape: ...

    @property
    def element(self) -> Element: ...

    def read(self, file: Snapshot) -> Array:
        """A new, contiguous array."""


class PackedLocation(Protocol):
    """`Location`, for a quantized tensor."""

    @property
    def encoding(self) -> Encoding: ...

    def read(self, file: Snapshot) -> list[Array]:
        """The parts, in the order of the encoding's `part_specs`."""


class Extent(NamedTuple):
    """A tensor whose elements are consecutive bytes of the file."""

    start: int
    nbytes: int
    shape: Shape
    element: Element

    def read(self, file: Snapshot) -> Array:
        return self.element.decoded(file.read(self.start, self.nbytes)).reshape(self.shape)


class StoredTensor:
    """A tensor in a file. Its shape and dtype are known, and its values are read on request."""

    scheme: QuantScheme | None = None
    _may_fail = False

    def __init__(self, file: Snapshot, location: Location, may_fail: bool = False) -> None:
        self.shape: Shape = location.shape
        self.dtype: DType = location.element.dtype
        self._file, self._location, self._may_fail = file, location, may_fail

    def _check(self) -> None:
        """Raise now what a read would. Only reading shows a bad checksum."""
        self._file.check()
        if self._may_fail:
            self.numpy()

    def numpy(self) -> Array:
        """The values, as an array."""
        return self._location.read(self._file)

    def load(self, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
        """The values, as a tensor."""
        if dtype is None or dtype is self.dtype:
            return from_array(self.numpy(), as_device(device))
        return asarray(self.numpy(), dtype=dtype, device=device)

    def _load_in_parts(self, dtype: DType, device: Device) -> Tensor | None:
        """The values split by rows over a group, if each process can read just its own."""
        rows, extent, size = device._backend.rows, self._location, math.prod(self.shape)
        if (
            not (rows and isinstance(extent, Extent) and self.shape and size)
            or extent.nbytes % size
        ):
            return None
        row_bytes = extent.nbytes // self.shape[0]

        def read(span: range) -> Array:
            start, nbytes = extent.start + span.start * row_bytes, len(span) * row_bytes
            part = Extent(start, nbytes, (len(span), *self.shape[1:]), extent.element)
            return to_array(part.read(self._file), dtype, device.settings.defaults)

        # Every rank reads this much, so that they notice if their files differ.
        sample = self._file.read(extent.start, min(extent.nbytes, _SAMPLE_BYTES))
        spec = Spec(self.shape, dtype)
        return make(tensor_type(spec, device), rows.upload(spec, read, zlib.crc32(sample.data)))

    def __repr__(self) -> str:
        return f"StoredTensor(shape={self.shape}, dtype={self.dtype})"


class StoredQuantized(StoredTensor):
    def __init__(self, file: Snapshot, location: PackedLocation) -> None:
        encoding = location.encoding
        self.shape, self.dtype, self.scheme = encoding.spec.shape, encoding.dtype, encoding.scheme
        self._file, self._packed = file, location

    def numpy(self) -> Array:
        return self.load().numpy()

    def _load_in_parts(self, dtype: DType, device: Device) -> None:
        return None

    def load(self, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
        wanted, target = self.dtype if dtype is None else as_dtype(dtype), as_device(device)
        check_kind("loading a quantized tensor", wanted, FLOAT)
        parts = tuple(from_array(part, target) for part in self._packed.read(self._file))
        return from_packed(Packed(self._packed.encoding._replace(dtype=wanted), parts), target)


class Contents(NamedTuple):
    """What a reader finds in a file. Names that stand for the same values share an entry."""

    entries: dict[str, StoredTensor]
    metadata: dict[str, Any]


LONE_NAME = "tensor"
"""For a file that holds one tensor and gives it no name."""


def checked_shape(sizes: Sequence[Any]) -> Shape:
    """The error's text continues a sentence that names the tensor."""
    try:
        if len(sizes) <= MAX_RANK and all(type(n) is int and n < 2**63 for n in sizes):
            return check_shape("load", tuple(sizes))
    except (ShapeError, ValueError):  # Python refuses to print the longest integers.
        pass
    raise DataError(
        f"has an impossible shape: the limits are {MAX_RANK} axes, whole sizes from 0, and "
        "2**56 elements"
    )
