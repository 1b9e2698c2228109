"""GGUF, llama.cpp's format.

Its own Python package maps the file, trusts the header's counts, and makes NumPy objects for each
token of a vocabulary. So the format is read here, and the tests compare the two.
"""
