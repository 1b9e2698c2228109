"""The routines that all GPU runtimes share. Importing this registers them, as "gpu"."""

from ingle.engine.gpu import factorizations, few_rows, fourier, grid_sample, scan, scatter, sort  # noqa: F401
