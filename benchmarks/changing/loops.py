"""Undecorated loops whose shapes or slices never repeat, beside PyTorch eager."""

import functools
import types

import numpy as np
import torch

import ingle
from benchmarks.changing.harness import Comparison, seconds

ROUNDS = 7
STEPS = 200


def _libraries(place):
    """The few names that differ, for Ingle and then for PyTorch."""
    ours = types.SimpleNamespace(
        asarray=functools.partial(ingle.asarray, device=place.device),
        zeros=functools.partial(ingle.zeros, device=place.device),
        concat=ingle.concat,
        relu=ingle.relu,
        softmax=ingle.softmax,
        wait=place.device.sync,
    )
    theirs = types.SimpleNamespace(
        asarray=functools.partial(torch.tensor, device=place.torch_device),
        zeros=functools.partial(torch.zeros, device=place.torch_device),
        concat=torch.cat,
        relu=torch.relu,
        softmax=functools.partial(torch.softmax, dim=-1),
        wait=torch.cuda.synchronize if place.is_gpu else tuple,
    )
    return ours, theirs


def _beside_torch(loop, place):
    def rounds():
        for number in range(ROUNDS + 1):
            results, times = [], []
            for xp in _libraries(place):
                run = loop(xp, np.random.default_rng(number), number)
                times.append(seconds(lambda run=run, kept=results: kept.append(run()), xp.wait))
            np.testing.assert_allclose(*results, rtol=1e-3)
            yield times

    return Comparison("torch", rounds(), 1)


def _normal(xp, rng, *shape):
    return xp.asarray(rng.standard_normal(shape, np.float32))


def triangular(xp, rng, number):
    """Forward substitution."""
    size = 400 + 37 * number
    lower = np.tril(rng.standard_normal((size, size))) / size + np.eye(size)
    lower, b = xp.asarray(lower.astype(np.float32)), _normal(xp, rng, size)

    def run():
        x = xp.zeros(size)
        for i in range(size):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
        return (x * x).sum().item()

    return run


def history(xp, rng, number):
    """Each new row is scored against all the earlier ones, and joins them."""
    rows, start = _normal(xp, rng, STEPS, 32), _normal(xp, rng, STEPS * number + 1, 32)

    def run():
        seen, total = start, 0.0
        for i in range(STEPS):
            total += (seen @ rows[i]).max().item()
            seen = xp.concat([seen, rows[i : i + 1]])
        return total

    return run


def ragged(xp, rng, number):
    """A small classifier on batches of every size."""
    first, bias, second = (_normal(xp, rng, *each) * 0.1 for each in ((64, 128), (128,), (128, 10)))
    sizes = rng.permutation(np.arange(2 + number, 1000, ROUNDS + 1))
    batches = [_normal(xp, rng, int(size), 64) for size in sizes]

    def run():
        return sum(
            xp.softmax(xp.relu(x @ first + bias) @ second)[:, 0].mean().item() for x in batches
        )

    return run


def tiny(xp, rng, number):
    """A few ops on 16 elements, and a read."""
    x = _normal(xp, rng, 16)
    return lambda: sum((x * x + step).sum().item() for step in range(STEPS))


def rows_gradient(place):
    """The gradient of a loop over the rows, at ten times the rows."""
    device = place.device.autodiff()

    def timed(rows):
        x = ingle.ones((rows, 256), device=device).require_grad()

        def run():
            return x.grad(sum((x[i] * x[i]).sum() for i in range(rows)).backward())

        return seconds(run, device.sync)

    rounds = ((timed(10 * rows), timed(rows)) for rows in range(100, 100 + ROUNDS + 2))
    return Comparison("a tenth of the rows", rounds, 2)


WORKLOADS = {
    loop.__name__: functools.partial(_beside_torch, loop)
    for loop in (triangular, history, ragged, tiny)
} | {"rows-gradient": rows_gradient}
