"""The host's processor: LLVM through llvmlite, explicit SIMD, every core, and BLAS."""

from ingle.runtimes.cpu import blas, routines  # noqa: F401 (both register routines)
