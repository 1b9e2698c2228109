"""Random chains of ops reach splits that no one would ask for: uneven, empty and in blocks."""

import math
import random

import numpy as np
import pytest

import ingle
from ingle import Device, Sharding

pytestmark = pytest.mark.slow


def some_sharding(rng, shape):
    if not shape or rng.random() < 0.15:
        return Sharding.replicated()
    axis = rng.randrange(len(shape))
    blocks = rng.choice([count for count in (1, 1, 2, 3) if shape[axis] % count == 0])
    return Sharding.split(axis, blocks=blocks)


def some_tensor(rng, shape, device):
    """Small whole numbers, so that sums are exact in any order."""
    values = np.array([rng.randint(-3, 3) for _ in range(math.prod(shape))], np.float64)
    x = ingle.asarray(values.reshape(shape), device=device)
    return x.with_sharding(some_sharding(rng, shape))


def some_key(rng, shape):
    def some_slice(size):
        start, stop = sorted(rng.sample(range(size + 1), 2))
        return rng.choice(
            [slice(None), slice(start, stop), slice(start, None, rng.choice([2, -1]))]
        )

    return tuple(map(some_slice, shape))


def some_shape(rng, size):
    shape = []
    for _ in range(rng.randrange(4)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, size)


def written(rng, x, key):
    result = x * 1
    result[key] = some_tensor(rng, x[key].shape, x.device)
    return result


def some_op(rng, x):
    axis, device = rng.randrange(x.ndim), x.device
    size = x.shape[axis]
    indices = (*[slice(None)] * axis, [rng.randrange(-size, size) for _ in range(3)])
    options = [
        lambda: x.reshape(some_shape(rng, x.size)),
        lambda: x.reshape(some_shape(rng, x.size)),
        lambda: x.permute_dims(rng.sample(range(x.ndim), x.ndim)),
        lambda: x[some_key(rng, x.shape)],
        lambda: x[indices],
        lambda: written(rng, x, some_key(rng, x.shape)),
        lambda: written(rng, x, indices),
        lambda: x.with_sharding(some_sharding(rng, x.shape)),
        lambda: x * some_tensor(rng, x.shape[axis:], device),
        lambda: x + x.sum(axis, keepdims=True),
        lambda: ingle.concat([x, -x], axis=axis),
        lambda: x @ some_tensor(rng, (x.shape[-1], rng.choice([2, 4, 6])), device),
        lambda: ingle.stack([x, ingle.relu(x)], axis=axis).sum(axis + 1),
    ]
    return rng.choice(options)()


def run(seed, device):
    rng = random.Random(seed)
    x = leaf = some_tensor(rng, (4, 6, 2), device.autodiff()).require_grad()
    for _ in range(6):
        x = some_op(rng, x)
    grads = (x * some_tensor(rng, x.shape, device)).backward()
    return ingle.read(x, x.max(), leaf.grad(grads))


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_values_and_gradients_equal_one_devices(size):
    group = Device.group([Device.flex()] * size)
    for seed in range(size * 100, size * 100 + 60):
        for ours, theirs in zip(run(seed, group), run(seed, Device.flex()), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=f"seed {seed}")
