"""`Tensor`, dispatch, indexing, updates, the tape that dispatch extends, and the tracer."""
