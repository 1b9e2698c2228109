"""Reverse-mode differentiation: the backward pass over the tape, and custom gradients."""
