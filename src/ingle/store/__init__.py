"""Tensors and checkpoints in safetensors files, and weights from other libraries' files."""

from ingle.core.files import FileError, MissingFileError
from ingle.core.public import publish_all
from ingle.formats.safetensors.files import save
from ingle.formats.weights.entries import StoredTensor
from ingle.store.checkpoints import load_checkpoint, save_checkpoint
from ingle.store.loading import load, metadata, open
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
