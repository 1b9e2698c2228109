"""Random elementwise ops after convolutions, which the scheduler may move into their stores."""

import os
import random

import numpy as np
import pytest

import ingle
from ingle.compiler.routine import LayoutRules

SHAPE = (2, 6, 6)
PROGRAMS = 60 if os.environ.get("INGLE_TEST_EXHAUSTIVE") else 6
STEPS = [
    lambda x, y: x + y,
    lambda x, y: y * x,
    lambda x, y: ingle.where(y > 0, x, 2),
    lambda x, y: ingle.maximum(x, 1) - 3,
    lambda x, y: (x < y).astype(x.dtype) + x.astype("int32"),
    lambda x, y: (x.reshape(-1) * 2).reshape(SHAPE),
    lambda x, y: x.mT - y,
    lambda x, y: x - x.max(1, keepdims=True),
]


def program(seed, device):
    """Its values are small integers, so there is one right answer."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)

    def tensor(*shape):
        return ingle.asarray(numbers.integers(-1, 2, shape).astype("f4"), device=device)

    def convolved(x):
        return ingle.conv1d(x.clip(-2, 2), tensor(6, 6, 3), padding=1)

    others = [tensor(*shape) for shape in (SHAPE, (6, 1), (6,), (), (2, 1, 1))]
    values, kept = [convolved(tensor(*SHAPE)) for _ in range(2)], []
    for _ in range(8):
        x = values[-1] if rng.random() < 0.7 else rng.choice(values)
        y = rng.choice([*others, values[0], values[1], values[-2]])
        values.append(convolved(x) if rng.random() < 0.15 else rng.choice(STEPS)(x, y))
        if rng.random() < 0.1:
            kept.append(values[-1])
        if rng.random() < 0.1:
            others[0] += values[-1]
    return [values[-1], others[0], *kept]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program(seed, host, flex, monkeypatch):
    monkeypatch.setattr(LayoutRules, "fewest_for_epilogue", 1)
    for found, wanted in zip(program(seed, host), program(seed, flex), strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted.numpy())
