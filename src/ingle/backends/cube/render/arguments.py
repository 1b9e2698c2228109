"""A kernel's arguments as one C struct: the buffers' addresses, then the parameters."""

from __future__ import annotations

import struct

from ingle.backends.cube.kernel.ir import Kernel

_CODES = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}


def argument_codes(kernel: Kernel) -> str:
    """The `struct` code of each argument."""
    return "Q" * len(kernel.buffers) + "".join(_CODES[p.dtype.name] for p in kernel.parameters)


def argument_offsets(codes: str) -> list[int]:
    return [struct.calcsize(f"{codes[:position]}0{code}") for position, code in enumerate(codes)]


def packer(codes: str) -> struct.Struct:
    return struct.Struct(f"{codes}0Q")
