"""Kernel IR to source text: `llvm` for CPUs, `cuda` for CUDA and HIP, and `wgsl`.

`arguments` packs a launch's arguments as the rendered code expects them.
"""
