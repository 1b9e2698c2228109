"""Attention and convolution by cuDNN, for the calls where it gives the decomposition's results."""
