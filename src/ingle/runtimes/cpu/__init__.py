"""The host's processor: LLVM through llvmlite, explicit SIMD, every core, and BLAS."""

from ingle.runtimes.cpu import blas, convolution, pooling, routines  # noqa: F401 (they register routines)
