"""Tensors and training checkpoints, in safetensors files."""

from ingle.core.files import FileError, MissingFileError
from ingle.core.public import publish_all
from ingle.formats.safetensors.entries import StoredTensor
from ingle.formats.safetensors.files import load, metadata, open, save
from ingle.store.checkpoints import load_checkpoint, save_checkpoint
from ingle.store.restoring import StateError

__all__ = [
    "FileError",
    "MissingFileError",
    "StateError",
    "StoredTensor",
    "load",
    "load_checkpoint",
    "metadata",
    "open",
    "save",
    "save_checkpoint",
]
publish_all(globals())
