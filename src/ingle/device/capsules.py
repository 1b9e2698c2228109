"""DLPack capsules to and from `Memory`.

NumPy makes and consumes the capsules, so the deleters are C code, which is safe on any thread and
during shutdown. NumPy knows neither GPUs nor bfloat16, so those two fields are rewritten around it.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import DLPackError
from ingle.device.host_memory import array_of, memory_of
from ingle.device.records import HOST, Memory

VERSION = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_IS_COPIED = 2


class _Tensor(ctypes.Structure):
    """The start of dlpack.h's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`. The older `DLManagedTensor` starts with its tensor."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


def _versioned(capsule: Any) -> _Versioned | None:
    name = b"dltensor_versioned"
    return _Versioned.from_address(_pointer(capsule, name)) if _is_named(capsule, name) else None


def _tensor(capsule: Any) -> Any:
    if versioned := _versioned(capsule):
        if versioned.major != VERSION[0]:
            raise DLPackError(f"from_dlpack: reads DLPack 1, not version {versioned.major}")
        return versioned.tensor
    if not _is_named(capsule, b"dltensor"):
        raise DLPackError(f"from_dlpack: {capsule!r} is not an unused DLPack capsule")
    return _Tensor.from_address(_pointer(capsule, b"dltensor"))


def to_capsule(memory: Memory, versioned: bool, copied: bool) -> Any:
    is_bfloat = memory.spec.dtype is dtypes.bfloat16
    array = array_of(memory).view(np.uint16) if is_bfloat else array_of(memory)
    capsule = array.__dlpack__(max_version=VERSION if versioned else None)
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = memory.place
    if is_bfloat:
        tensor.code = _BFLOAT
    if memory.place != HOST and not memory.spec.size:
        tensor.data = None
    if copied and (header := _versioned(capsule)):
        header.flags |= _IS_COPIED
    return capsule


class _Producer:
    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def from_capsule(capsule: Any) -> Memory:
    tensor = _tensor(capsule)
    place, code = (tensor.device_type, tensor.device_id), tensor.code
    is_bfloat = (code, tensor.bits) == (_BFLOAT, 16)
    tensor.device_type, tensor.device_id = HOST
    tensor.code = _UNSIGNED if is_bfloat else code
    try:
        array = np.from_dlpack(_Producer(capsule))  # type: ignore[arg-type,unused-ignore]
    except (RuntimeError, BufferError) as error:
        raise DLPackError(f"from_dlpack: can't read type code {code}: {error}") from error
    (tensor.device_type, tensor.device_id), tensor.code = place, code  # For the deleter.
    memory = memory_of(array.view(dtypes.bfloat16.numpy) if is_bfloat else array)
    return memory._replace(place=place)
