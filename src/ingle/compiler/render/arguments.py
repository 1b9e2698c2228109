"""A kernel's arguments as one C struct: the buffers' addresses, then the parameters."""

from __future__ import annotations

import math
import struct
from typing import Any

from ingle.compiler.kernel.ir import Kernel

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def argument_codes(kernel: Kernel) -> str:
    """The `struct` code of each argument. NumPy's codes name the same C types."""
    return "Q" * len(kernel.buffers) + "".join(p.dtype.numpy.char for p in kernel.parameters)


def argument_offsets(codes: str) -> list[int]:
    return [struct.calcsize(f"{codes[:position]}0{code}") for position, code in enumerate(codes)]


class _RoundingStruct(struct.Struct):
    """Rounds a great number to float32's infinity, which `struct` refuses to in Python 3.14."""

    def pack(self, *values: Any) -> bytes:
        try:
            return _pack(self, *values)
        except OverflowError:
            return _pack(self, *map(_rounded, self.format, values))

    def pack_into(self, buffer: Any, offset: int, *values: Any) -> None:
        try:
            _pack_into(self, buffer, offset, *values)
        except OverflowError:
            _pack_into(self, buffer, offset, *map(_rounded, self.format, values))


_pack, _pack_into = struct.Struct.pack, struct.Struct.pack_into


def _rounded(code: str, value: Any) -> Any:
    return value * math.inf if code == "f" and abs(value) >= _FLOAT32_OVERFLOW else value


def packer(codes: str) -> struct.Struct:
    return (_RoundingStruct if "f" in codes else struct.Struct)(f"{codes}0Q")
