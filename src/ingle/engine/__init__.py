"""Runs ops lazily on a runtime: the queue, its plans, their execution, and memory."""
