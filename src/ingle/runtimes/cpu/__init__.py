"""The host's processor: LLVM through llvmlite, explicit SIMD, every core, and BLAS."""
