"""Named tensors in safetensors files."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentTypeError, DataError, IngleError
from ingle.core.shapes import Shape
from ingle.functions.creation import asarray
from ingle.tensor.device import DeviceLike
from ingle.tensor.tensor import Tensor

PathLike: TypeAlias = str | os.PathLike[str]

_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
_DTYPES = {"BOOL": dtypes.bool_, "BF16": dtypes.bfloat16} | {
    f"{_PREFIXES[dtype.kind]}{dtype.bits}": dtype
    for dtype in dtypes.ALL
    if dtype not in (dtypes.bool_, dtypes.bfloat16, dtypes.complex128)
}


class FileError(IngleError, OSError):
    """A file can't be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or a folder doesn't exist."""


class StoredTensor:
    """A tensor in a file. Its shape and dtype are known, and its values are read on request."""

    def __init__(self, file: Any, name: str) -> None:
        header = file.get_slice(name)
        if header.get_dtype() not in _DTYPES:
            raise DataError(f"{name!r} is stored as {header.get_dtype()}, not as a dtype of Ingle")
        self.shape: Shape = tuple(header.get_shape())
        self.dtype: DType = _DTYPES[header.get_dtype()]
        self._file, self._name = file, name

    def numpy(self) -> Array:
        """The values, as an array."""
        return self._file.get_tensor(self._name)  # type: ignore[no-any-return]

    def load(self, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
        """The values, as a tensor."""
        return asarray(self.numpy(), dtype=dtype, device=device)

    def __repr__(self) -> str:
        return f"StoredTensor(shape={self.shape}, dtype={self.dtype})"


def open(path: PathLike) -> dict[str, StoredTensor]:
    """The tensors at `path`, unread: a safetensors file, an index of shards, or their folder."""
    found: dict[str, StoredTensor] = {}
    for shard in _shards(Path(path).expanduser()):
        file = _open_file(shard)
        entries = {name: StoredTensor(file, name) for name in file.keys()}  # noqa: SIM118
        if repeated := sorted(found.keys() & entries.keys()):
            raise DataError(f"{path}: more than one shard holds {', '.join(repeated)}")
        found |= entries
    return found


def load(
    path: PathLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> dict[str, Tensor]:
    """Every tensor at `path`, on a device. `dtype` applies to the floats."""
    return {
        name: each.load(dtype=dtype if each.dtype.kind == "float" else None, device=device)
        for name, each in open(path).items()
    }


def metadata(path: PathLike) -> dict[str, str]:
    """The text that was saved beside the tensors."""
    files = map(_open_file, _shards(Path(path).expanduser()))
    return {key: text for file in files for key, text in (file.metadata() or {}).items()}


def save(
    path: PathLike,
    tensors: Mapping[str, Tensor | Array],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a safetensors file. Whatever was at `path` stays whole until the new file is."""
    if not isinstance(path, str | os.PathLike) or not isinstance(tensors, Mapping):
        raise ArgumentTypeError(
            "save: needs a path, then a dict of tensors, "
            f"not {type(path).__name__} and {type(tensors).__name__}"
        )
    text = dict(metadata or {})
    if not all(isinstance(each, str) for each in (*tensors, *text, *text.values())):
        raise ArgumentTypeError("save: the tensors' names and the metadata must be strings")
    arrays = {name: _as_array(name, value) for name, value in tensors.items()}
    _write_atomically(Path(path).expanduser().resolve(), arrays, text)


def _as_array(name: str, value: Tensor | Array) -> Array:
    if not isinstance(value, Tensor | np.ndarray):
        raise ArgumentTypeError(f"save: {name!r} is a {type(value).__name__}, not a tensor")
    if name == "__metadata__":
        raise DataError("save: safetensors reserves the name '__metadata__'")
    if as_dtype(value.dtype) not in _DTYPES.values():
        raise DataError(f"save: {name!r} is {value.dtype}, which safetensors can't hold")
    return np.asarray(value, order="C")  # The library writes the memory as it lies.


def _write_atomically(path: Path, arrays: dict[str, Array], text: dict[str, str]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            permissions = (path if path.exists() else draft).stat().st_mode
            safetensors.numpy.save_file(arrays, draft, text or None)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(permissions)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise FileError(f"save: can't write {path}: {error}") from error


def _shards(path: Path) -> list[Path]:
    if path.is_dir():
        path = _only_checkpoint(path)
    if path.suffix.lower() != ".json" or not path.exists():
        return [path]
    try:
        names = json.loads(path.read_bytes())["weight_map"].values()
        return [path.parent / _file_name(name) for name in sorted(set(names))]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{path} isn't an index of shards: {error!r}") from error


def _file_name(name: str) -> str:
    if Path(name).name != name:
        raise ValueError(f"the shard {name!r} must lie beside the index")
    return name


def _only_checkpoint(folder: Path) -> Path:
    for pattern in ("model.safetensors", "*.safetensors.index.json", "*.safetensors"):
        found = sorted(each for each in folder.iterdir() if Path(each.name.lower()).match(pattern))
        if len(found) > 1:
            raise DataError(f"{folder} holds {', '.join(each.name for each in found)}; name one")
        if found:
            return found[0]
    raise MissingFileError(f"{folder} holds no safetensors file")


def _open_file(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except FileNotFoundError as error:
        raise MissingFileError(f"{path} doesn't exist") from error
    except OSError as error:
        raise FileError(f"can't read {path}: {error}") from error
    except SafetensorError as error:
        raise DataError(f"{path} isn't a whole safetensors file: {error}") from error
