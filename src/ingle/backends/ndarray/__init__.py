"""Eager NumPy with the primitives only: the reference, and the example for backend authors."""

from ingle.backends.ndarray.backend import NdarrayBackend

__all__ = ["NdarrayBackend"]
