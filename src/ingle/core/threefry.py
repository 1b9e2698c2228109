"""The generator behind every random number, for tensors and for kernels' registers alike."""

from __future__ import annotations

from typing import Any, TypeVar

Words = TypeVar("Words", bound=Any)

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 13


def threefry(index: Words, key0: Words, key1: Words, draw: Words) -> Words:
    """The first word of Threefry-2x32 (Salmon et al., 2011) for the counter `(index, draw)`."""
    keys = (key0, key1, key0 ^ key1 ^ 0x1BD11BDA)
    a: Words = index + key0
    b = draw + key1
    for step in range(_ROUNDS):
        rotation = _ROTATIONS[step % 8]
        a = a + b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if step % 4 == 3:
            injection = step // 4 + 1
            a, b = a + keys[injection % 3], b + (keys[(injection + 1) % 3] + injection)
    return a
