"""Tensors and training checkpoints, in safetensors files."""

from ingle.store.files import StoredTensor, load, metadata, open, save
from ingle.store.restoring import StateError

__all__ = ["StateError", "StoredTensor", "load", "metadata", "open", "save"]
