"""Factorizations of a batch of small real matrices, each by a team of threads in shared memory."""
