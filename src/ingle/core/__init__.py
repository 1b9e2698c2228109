"""Dtypes, shapes, host data and errors: the vocabulary of every other layer."""
