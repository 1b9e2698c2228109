"""Quantized tensors, built from ordinary ops on packed integers so that they run anywhere."""
