"""Kernel IR to source text."""
