"""One backend for every compiled device: it queues ops, fuses them, and generates kernels."""
