"""The host's memory and processor, and NumPy arrays as `Memory`."""

from __future__ import annotations

import contextlib
import os
import platform
from typing import Any

import numpy as np

from ingle.core.dtypes import Array, as_dtype
from ingle.device.records import HOST, Hardware, Memory
from ingle.ir.op import Spec


class _Described:
    """An `__array_interface__` for NumPy. The array keeps this alive, and so the owner too."""

    def __init__(self, interface: dict[str, Any], owner: Any) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def memory_of(array: Array) -> Memory:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    address = array.__array_interface__["data"][0]
    spec = Spec(array.shape, as_dtype(array.dtype))
    return Memory(address, spec, strides, HOST, array, not array.flags.writeable)


def array_of(memory: Memory) -> Array:
    """An array on the same bytes. Only the host's can be read through it."""
    shape, dtype, _ = memory.spec
    if memory.spec.size == 0:
        return np.empty(shape, dtype.numpy)
    interface = {
        "version": 3,
        "data": (memory.address, memory.read_only),
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in memory.strides),
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(_Described(interface, memory.owner)).view(dtype.numpy)


def host_hardware(driver: str = "") -> Hardware:
    return Hardware(_processor_name(), "cpu", _physical_memory(), driver)


def _processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _physical_memory() -> int | None:
    if not hasattr(os, "sysconf"):  # Windows
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
