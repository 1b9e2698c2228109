"""`ingle.jit`: record a function once per signature, and replay it."""

from ingle.jit.function import jit

__all__ = ["jit"]
