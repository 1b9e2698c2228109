"""The backends. None imports another, except that flex extends ndarray."""
