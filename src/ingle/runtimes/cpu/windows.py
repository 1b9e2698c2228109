"""What loading native code takes on Windows."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
import struct
from pathlib import Path

import platformdirs
from llvmlite import binding as llvm

from ingle.core.errors import DeviceError
from ingle.core.files import replacing

_LIBRARIES = ("ucrtbase", "ntdll")
"""The C library, and the home of `__chkstk`, which a function with a large frame calls."""
_EXPORTED_AS = {"hypotf": "_hypotf", "timespec_get": "_timespec64_get"}
"""Microsoft's headers define these inline."""
_ELF_SYMBOL = struct.Struct("<I2xH16x")
"""The offset of its name, and its section, which is 0 if it is undefined."""


def undefined_symbols(binary: bytes) -> set[str]:
    """The names that an ELF object needs from elsewhere."""
    file = llvm.ObjectFileRef.from_data(binary)
    tables = {s.name(): s.data() for s in file.sections() if s.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    return {
        names[start : names.index(0, start)].decode()
        for start, section in _ELF_SYMBOL.iter_unpack(tables[b".symtab"])
        if start and not section
    }


@functools.cache
def address_of(name: str) -> int:
    """A search of the whole process could find the old msvcrt's function of the same name."""
    for library in _LIBRARIES:
        with contextlib.suppress(AttributeError):
            function = ctypes.CDLL(library)[_EXPORTED_AS.get(name, name)]
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise DeviceError(f"a kernel calls {name}, which Windows' C library lacks")


def load_copy(path: str) -> ctypes.CDLL:
    """A second instance of a DLL. Windows can't delete a loaded file, so the cache keeps it."""
    status = os.stat(path)
    name = f"{Path(path).stem}-{status.st_size}-{status.st_mtime_ns}.dll"
    copy = platformdirs.user_cache_path("ingle") / "libraries" / name
    if not copy.exists():
        with replacing("cpu", copy) as draft:
            shutil.copyfile(path, draft)
    return ctypes.CDLL(str(copy))
