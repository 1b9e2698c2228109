"""The default dtypes: NumPy's 64-bit ones, unless the program or its user asks for 32 bits."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from ingle.core import dtypes, host_state
from ingle.core.dtypes import DType, as_dtype
from ingle.core.errors import ArgumentError, DTypeError
from ingle.device.device import Device
from ingle.numpy.errors import checked_by_numpy

__all__ = ["get_default_bits", "set_default_bits"]

_NARROWER = {
    dtypes.float64: dtypes.float32,
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.uint32,
    dtypes.complex128: dtypes.complex64,
}
_bits = 64

NARROW: list[int] = []
"""Empty while the defaults are NumPy's own, for code that can't afford a call."""

PROMOTION_TABLES: list[dict[Any, Any]] = []
"""What has been worked out from the defaults, and is dropped when they change."""


def get_default_bits() -> int:
    """64, or 32 after `set_default_bits(32)` or with `INGLE_NUMPY_BITS=32`."""
    return host_state.observed(_current_bits, "the default width")


def _current_bits() -> int:
    return _bits


def set_default_bits(bits: int) -> None:
    """With 32, a result is `float32`, `int32` or `complex64` where NumPy's would be twice as wide.

    An array that has been given a 64-bit dtype by name keeps it, and so do its results.
    """
    global _bits
    if bits not in (32, 64):
        raise ArgumentError(f"set_default_bits: the width is 32 or 64, not {bits!r}")
    host_state.unrepeatable("changes the default width")
    _bits, NARROW[:] = bits, [bits] * (bits != 64)
    for table in PROMOTION_TABLES:
        table.clear()


def narrowed(dtype: DType, sources: Iterable[Any] = ()) -> DType:
    """The dtype of a result that NumPy makes `dtype`, from arrays of the dtypes `sources`."""
    if get_default_bits() == 64 or any(each in _NARROWER for each in sources):
        return dtype
    return _NARROWER.get(dtype, dtype)


def default_float() -> DType:
    return narrowed(dtypes.float64)


def default_int() -> DType:
    return narrowed(dtypes.int64)


def inexact_for(dtype: DType) -> DType:
    """The dtype that a mean of `dtype` has."""
    return dtype if dtype.is_inexact else narrowed(dtypes.float64, [dtype])


def to_dtype(given: Any) -> DType:
    """Ingle's dtype for anything that NumPy takes as one."""
    if isinstance(given, DType):
        return given
    if given is None or given is float or given is int or given is complex:
        return narrowed(as_dtype(given or float))
    if isinstance(given, np.dtype):
        return as_dtype(given)
    with checked_by_numpy("dtype"):
        return as_dtype(np.dtype(given))


def supported(dtype: DType, device: Device) -> DType:
    if dtype in _NARROWER and not device._backend.supports_dtype(dtype):
        raise DTypeError(
            f"{device} doesn't support {dtype}, which NumPy uses by default. For 32-bit defaults, "
            "call ingle.numpy.set_default_bits(32) first, or set INGLE_NUMPY_BITS=32"
        )
    return dtype


def _read_environment() -> None:
    global _bits
    text = os.environ.get("INGLE_NUMPY_BITS", "").strip() or "64"
    if text not in ("32", "64"):
        raise ArgumentError(f"INGLE_NUMPY_BITS is 32 or 64, not {text!r}")
    _bits, NARROW[:] = int(text), [32] * (text == "32")


_read_environment()
