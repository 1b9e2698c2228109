"""The dtypes of files, some of which Ingle widens."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType


class Element(NamedTuple):
    """A dtype of a format."""

    dtype: DType
    """Ingle's own, or one that holds every value exactly."""
    bits: int
    narrow: str | None = None
    """ml_dtypes's name for it, if Ingle has none."""

    def decoded(self, data: Array) -> Array:
        if self.dtype is dtypes.bool_:
            np.minimum(data, 1, out=data)  # Kernels count on 0 and 1.
        if self.narrow is None:
            return data.view(self.dtype.numpy)
        codes = _unpacked(data, self.bits)
        return np.asarray(codes.view(dtypes.from_ml_dtypes(self.narrow)), self.dtype.numpy)


def element_of(dtype: DType) -> Element:
    return Element(dtype, dtype.bits)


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
