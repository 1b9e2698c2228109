"""Files, buffers and text. NumPy reads and writes them, and the arrays are copied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ingle.core import host_state
from ingle.core.errors import ArgumentError
from ingle.numpy.arrays import ArrayLike, ndarray
from ingle.numpy.conversion import array, host_array

__all__ = [
    "array2string", "array_repr", "array_str", "frombuffer", "fromfile", "fromstring", "genfromtxt",
    "load", "loadtxt", "save", "savetxt", "savez", "savez_compressed",
]  # fmt: skip


def _on_device(found: Any) -> Any:
    """Text and records have no place on a device, so they stay NumPy's."""
    is_numeric = isinstance(found, np.ndarray) and found.dtype.kind in "biufc"
    return array(found) if is_numeric else found


def _read(function: Any, *args: Any, **kwargs: Any) -> Any:
    host_state.unrepeatable(f"uses {function.__name__}")
    return _on_device(function(*args, **kwargs))


class NpzFile(Mapping[str, Any]):
    """The arrays of an `.npz` file, each read when it is asked for."""

    def __init__(self, archive: Any) -> None:
        self._archive, self.files = archive, archive.files

    def __getitem__(self, name: str) -> Any:
        return _on_device(self._archive[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> NpzFile:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def load(file: Any, mmap_mode: Any = None, allow_pickle: bool = False, **options: Any) -> Any:
    if mmap_mode in ("r+", "w+"):
        raise ArgumentError(f"load: an array is a copy, so mmap_mode can't be {mmap_mode!r}")
    found = _read(np.load, file, mmap_mode, allow_pickle, **options)
    return NpzFile(found) if isinstance(found, np.lib.npyio.NpzFile) else found


def loadtxt(fname: Any, *args: Any, **options: Any) -> Any:
    return _read(np.loadtxt, fname, *args, **options)


def genfromtxt(fname: Any, *args: Any, **options: Any) -> Any:
    return _read(np.genfromtxt, fname, *args, **options)


def fromfile(file: Any, *args: Any, **options: Any) -> ndarray:
    return _read(np.fromfile, file, *args, **options)


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> ndarray:
    """A copy of the buffer's contents."""
    return _on_device(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str | bytes, dtype: Any = float, count: int = -1, *, sep: str) -> ndarray:
    return _on_device(np.fromstring(string, dtype, count, sep=sep))


def _write(function: Any, *args: Any, **kwargs: Any) -> None:
    host_state.unrepeatable(f"uses {function.__name__}")
    function(*args, **kwargs)


def save(file: Any, arr: ArrayLike, allow_pickle: bool = True) -> None:
    _write(np.save, file, arr, allow_pickle)


def savez(file: Any, *args: ArrayLike, **kwds: ArrayLike) -> None:
    _write(np.savez, file, *args, **kwds)


def savez_compressed(file: Any, *args: ArrayLike, **kwds: ArrayLike) -> None:
    _write(np.savez_compressed, file, *args, **kwds)


def savetxt(fname: Any, X: ArrayLike, *args: Any, **options: Any) -> None:
    _write(np.savetxt, fname, X, *args, **options)


def array2string(a: ArrayLike, *args: Any, **options: Any) -> str:
    return np.array2string(host_array(a), *args, **options)


def array_repr(arr: ArrayLike, *args: Any, **options: Any) -> str:
    return np.array_repr(host_array(arr), *args, **options)


def array_str(a: ArrayLike, *args: Any, **options: Any) -> str:
    return np.array_str(host_array(a), *args, **options)
