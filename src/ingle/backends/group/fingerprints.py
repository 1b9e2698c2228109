"""A value's fingerprint: a hash of the data and the ops that it was computed from.

Ranks compare fingerprints before each collective. Comparing shapes alone would miss a rank that
has skipped a batch. Ops that don't lead to the value aren't hashed, so ranks may differ in those.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.backends.group.member import Member
from ingle.core.dtypes import Array, Number
from ingle.device.backend import Backend, Handle
from ingle.ir.op import Call, Spec

_MOST_SAMPLED = 1 << 16
_pack = struct.Struct("2d").pack


def of_call(call: Call) -> int:
    return zlib.crc32(repr(call).encode())


def of_array(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def of_result(call: int, operands: Sequence[Any]) -> int:
    """From a call's fingerprint, and its operands: a group's values, or numbers."""
    # Python's hash of integers is the same in every process.
    known = [x.fingerprint if hasattr(x, "fingerprint") else _of_number(x) for x in operands]
    return hash((call, *known))


def sample(x: Any) -> Any:
    """Enough of a tensor or an array to tell it from another, and little to fetch from a GPU."""
    return x.reshape(-1)[:: _stride(x.size)]


def of_sample(backend: Backend, handle: Handle, spec: Spec) -> int:
    taken = Member(0, 0, backend).run(sample, [handle], [spec])
    count = len(range(0, spec.size, _stride(spec.size)))
    return of_array(backend.download(taken, Spec((count,), spec.dtype)))


def _stride(size: int) -> int:
    return size // _MOST_SAMPLED | 1  # Odd, so that it doesn't sample only one column.


def _of_number(number: Number) -> int:
    return zlib.crc32(_pack(number.real, number.imag))
