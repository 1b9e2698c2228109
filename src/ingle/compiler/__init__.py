"""From ops to kernel source. Nothing here touches a device.

`schedule` decides which ops fuse into which launches. `lower` turns each fused group into a
`LoopProgram`, whose sizes are arguments. `kernel` generates kernel IR from that, or from a template
such as matmul. `render` prints the IR as LLVM IR, CUDA C or WGSL.

They share `layout`, the strides of values in memory, and `routine`, the calls that don't fuse.
"""
