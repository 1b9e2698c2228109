"""The host's processor: LLVM through llvmlite, explicit SIMD, every core, and BLAS."""

from ingle.runtimes.cpu import (  # noqa: F401 (they register routines)
    blas,
    convolution,
    distances,
    factorizations,
    fourier,
    lapack,
    pooling,
    sorting,
    transposes,
)
