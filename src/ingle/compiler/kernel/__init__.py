"""A small typed kernel IR, and the kernels that are written once in it for every `target`.

`builder` emits the `ir` through Python's operators. `fused` generates the kernel for a `program`:
`loops` (`cpu_loops`, `gpu_loops`) maps its loops to threads and lanes, and `evaluator` emits its
expressions, using `elementwise`, `halves` and `transcendental`. `templates` has the big
kernels, `elements` serves custom ops, and `libm` is a math library for WGSL.
"""
