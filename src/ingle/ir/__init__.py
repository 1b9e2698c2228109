"""Ops as data, and the graph made of them."""
