"""Factorizations by cuSOLVER and Fourier transforms by cuFFT."""

from ingle.backends.cube.nvidia_math.backend import NvidiaBackend

__all__ = ["NvidiaBackend"]
