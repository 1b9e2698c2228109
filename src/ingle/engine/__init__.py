"""Runs ops lazily on a runtime, as kernels from `ingle.compiler`.

`engine` is the backend base class. It appends each op to the `queue`. At a flush, the queued ops
are the key of a cached `plan`, which on a miss `planner` builds, with code from `kernel_cache` and
buffer lifetimes from `memory_planner`. `execute` launches the plan's steps on a `runtime`, with
buffers from the pools in `memory`.

For `jit`, an `executable` queues a whole graph as one op. Where the runtime can record launches, it
becomes a `static_plan`, whose addresses are fixed in `static_memory`.

A kernel may fail after its op has returned. `deferred_errors` tracks which values that poisons, and
`recovery` keeps the old values of the tensors that were being updated.
"""
