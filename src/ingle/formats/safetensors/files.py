"""Named tensors in safetensors files."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentTypeError, DataError, UnsupportedError
from ingle.core.files import (
    FileError,
    PathLike,
    brief,
    replacing,
)
from ingle.formats.safetensors.entries import QUANTIZED_KEY, Value, entries_of, values_of
from ingle.formats.safetensors.header import read_header
from ingle.formats.safetensors.parts import rows_of, save_in_parts
from ingle.formats.weights.entries import Contents
from ingle.formats.weights.snapshot import Snapshot
from ingle.tensor.tensor import Tensor


def read(file: Snapshot) -> Contents:
    header = read_header(file)
    metadata = {key: text for key, text in header.metadata.items() if key != QUANTIZED_KEY}
    return Contents(entries_of(file, header), metadata)


def save(
    path: PathLike,
    tensors: Mapping[str, Tensor | Array],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a safetensors file. Whatever was at `path` stays whole until the new file is.

    If a tensor is split over MPI ranks, every rank must call this, and writes its own part.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(tensors, Mapping):
        raise ArgumentTypeError(
            "save: needs a path, then a dict of tensors, "
            f"not {type(path).__name__} and {type(tensors).__name__}"
        )
    text = dict(metadata or {})
    if not all(isinstance(each, str) for each in (*tensors, *text, *text.values())):
        raise ArgumentTypeError("save: the tensors' names and the metadata must be strings")
    values, description = values_of(tensors)
    try:
        if rows := rows_of(values):
            save_in_parts(path, values, text | description, rows)
        else:
            _save_whole(path, values, text | description)
    except UnicodeEncodeError as error:
        raise DataError(f"save: '{brief(error.object, 40)}' isn't valid Unicode") from None


def _save_whole(path: PathLike, values: Mapping[str, Value], metadata: dict[str, str]) -> None:
    try:  # Only writing needs it, and a browser may not have it.
        import safetensors.numpy
    except ImportError as error:
        raise UnsupportedError(
            "save: needs the package safetensors, which isn't installed"
        ) from error
    # The library writes the memory as it lies.
    arrays = {name: np.asarray(value, order="C") for name, value in values.items()}
    try:
        with replacing("save", path) as draft:
            safetensors.numpy.save_file(arrays, draft, metadata or None)
    except safetensors.SafetensorError as error:
        raise FileError(f"save: can't write {path}: {error}") from error
