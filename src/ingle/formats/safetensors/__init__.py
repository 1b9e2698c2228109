"""Safetensors files, and indexes of their shards."""
