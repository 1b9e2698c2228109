"""Reverse-mode differentiation: the backward pass over the tape, and users' own gradient rules."""
