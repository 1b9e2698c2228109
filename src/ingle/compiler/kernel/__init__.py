"""A small typed kernel IR, and the kernels that are written once in it."""
