"""Tensors and training checkpoints, in safetensors files."""

from ingle.core.files import FileError
from ingle.store.checkpoints import load_checkpoint, save_checkpoint
from ingle.store.entries import StoredTensor
from ingle.store.files import load, metadata, open, save
from ingle.store.restoring import StateError

__all__ = [
    "FileError",
    "StateError",
    "StoredTensor",
    "load",
    "load_checkpoint",
    "metadata",
    "open",
    "save",
    "save_checkpoint",
]
