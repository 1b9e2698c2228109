"""Elements as unsigned integers that sort the same way."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ingle.compiler.kernel.builder import Register
from ingle.core import dtypes
from ingle.core.dtypes import DType


class Keys(NamedTuple):
    """Every NaN has the greatest key. The two zeros have keys of their own, but must tie."""

    dtype: DType
    descending: bool = False

    @property
    def stored(self) -> DType:
        """The elements' bits, as they are loaded."""
        return dtypes.sized("unsigned", self.dtype.itemsize)

    @property
    def wide(self) -> DType:
        return dtypes.sized("unsigned", max(self.dtype.itemsize, 4))

    @property
    def bits(self) -> int:
        return self.stored.bits

    @property
    def greatest(self) -> int:
        return (1 << self.bits) - 1

    @property
    def _sign(self) -> int:
        return 1 << (self.bits - 1)

    def _directed(self, key: Register) -> Register:
        return key ^ self.greatest if self.descending else key

    def encode(self, raw: Register) -> Register:
        key = raw.to(self.wide)
        if self.dtype.kind == "signed":
            key ^= self._sign
        elif self.dtype.kind == "float":
            infinity = int(np.array(np.inf, self.dtype.numpy).view(self.stored.numpy))
            ordered = (key >= self._sign).select(key ^ self.greatest, key | self._sign)
            key = ((key & (self._sign - 1)) > infinity).select(self.greatest, ordered)
        return self._directed(key)

    def decode(self, key: Register) -> Register:
        key = self._directed(key)
        if self.dtype.kind == "signed":
            key ^= self._sign
        elif self.dtype.kind == "float":
            key = (key >= self._sign).select(key ^ self._sign, key ^ self.greatest)
        return key.to(self.stored)

    def compared(self, key: Register) -> Register:
        """A key, with the two zeros made one."""
        if self.dtype.kind != "float":
            return key
        return key.eq(self._sign - 1).select(self._sign, key)
