"""Public names."""

from ingle.functions.complex_numbers import angle, conj, imag, real, to_complex

__all__ = ["angle", "conj", "imag", "real", "to_complex"]
LAZY: dict[str, str] = {}
