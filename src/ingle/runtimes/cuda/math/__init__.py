"""Factorizations by cuSOLVER and Fourier transforms by cuFFT."""
