"""The templates run under `jit`, and in plans whose sizes keep changing."""

import numpy as np

import ingle


def program(x, indices):
    table = ingle.zeros((50, 9), device=x.device)
    slices = ingle.scatter(table, indices[:, None], x[:, None], axis=0, mode="add")
    bins = ingle.scatter(table[:, 0], indices, x, mode="add")
    return ingle.cumulative_sum(x), ingle.sort(x), ingle.argsort(x), ingle.median(x), slices, bins


def operands(rng, size):
    return rng.integers(1, 99, size).astype(np.float32), rng.integers(0, 50, size, np.int32)


def test_under_jit(agree, rng):
    jitted = ingle.jit(program)
    for _ in range(4):
        agree(jitted, *operands(rng, 20_000))


def test_with_changing_sizes(agree, rng):
    for size in (40, 50, 60, 1100, 1201, 9001, 61):
        agree(program, *operands(rng, size))
