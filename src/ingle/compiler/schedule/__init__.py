"""Decides which ops fuse into which kernels, and in what order those run."""
