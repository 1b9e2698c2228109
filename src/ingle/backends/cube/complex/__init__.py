"""Complex dtypes for a backend that has only real ones: a value is a pair of real values."""

from ingle.backends.cube.complex.backend import ComplexPairs

__all__ = ["ComplexPairs"]
