"""A pickle that the first release made of `program`, whose ops have changed since."""

import pickle
from pathlib import Path

import numpy as np

import ingle
from ingle import optim

PICKLE = Path(__file__).with_name("graph.pickle")
"""Never write this file again."""


def program(x):
    x = ingle.asarray(x, device=x.device.autodiff()).require_grad()
    labels = ingle.asarray([0, 3, 1, 2], device=x.device)
    padding = ingle.asarray([[0.0], [0], [0], [-1e9]], device=x.device)
    mean, variance = ingle.zeros(4, device=x.device), ingle.ones(4, device=x.device)
    half = x.astype("float16")
    results = [
        ingle.logsumexp(x, -1, keepdims=True) + 1,
        ingle.layer_norm(x, x[0], x[1]),
        ingle.rms_norm(x, x[2]),
        ingle.batch_norm(x, mean, variance, training=True),
        ingle.attention(x, x, x, causal=True),
        ingle.attention(x, x, x, mask=padding),
        ingle.attention(half, half, half).astype("float32"),
        ingle.cross_entropy(x, labels),
        ingle.cross_entropy(x, labels, label_smoothing=0.2),
    ]
    grads = sum((y * x[3]).sum() for y in results).backward()
    norm = optim.clip_grad_norm([x], grads, 1.0)
    return [*(y.detach() for y in results), mean, variance, norm, x.grad(grads)]


def test_it_gives_what_the_program_does():
    flex = ingle.Device.flex()
    x = ingle.asarray(np.random.default_rng(0).standard_normal((4, 4), np.float32), device=flex)
    graph = pickle.loads(PICKLE.read_bytes())
    for found, expected in zip(graph.run(x), program(x), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-5, 1e-6)
