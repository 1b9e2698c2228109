"""Array programs, each written once for every library. `xp` is the library's namespace."""

import functools

import numpy as np
import torch

import ingle
from benchmarks.workloads.base import Workload


def gelu(xp, x, w, b):
    y = x * w + b
    return 0.5 * y * (1 + xp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def norm(xp, x, w, b):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * w + b


def stencil(xp, u):
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def nearest(xp, points, centres):
    return xp.argmin(xp.sum((points[:, None] - centres[None]) ** 2, axis=-1), axis=1)


def matmul(xp, a, b):
    return a @ b


# No kernel was tuned for the next three, so they show how the tuning carries over.


def cosine(xp, a, b):
    lengths = xp.sqrt(xp.sum(a * a, axis=-1) * xp.sum(b * b, axis=-1))
    return xp.sum(a * b, axis=-1) / lengths


def zscore(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0))


def entropy(xp, x):
    weights = xp.exp(x - xp.mean(x, axis=-1, keepdims=True))
    p = weights / xp.sum(weights, axis=-1, keepdims=True)
    return -xp.sum(xp.where(p > 1e-9, p * xp.log(p), 0 * p), axis=-1)


def _shapes(name, is_gpu):
    big = (16384, 4096) if is_gpu else (2048, 2048)
    return {
        "gelu": [big, big[1:], big[1:]],
        "norm": [big, big[1:], big[1:]],
        "nearest": [(262144 if is_gpu else 8192, 32), (64, 32)],
        "matmul": [(4096, 4096) if is_gpu else (1024, 1024)] * 2,
        "cosine": [big, big],
    }.get(name, [big])


def _workload(program, place):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s, np.float32) for s in _shapes(program.__name__, place.is_gpu)]

    def step(xp, wrap, convert):
        return functools.partial(wrap(lambda *xs: program(xp, *xs)), *map(convert, arrays))

    def on_jax():
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        return step(jax.numpy, jax.jit, jax.numpy.asarray)

    return Workload(
        lambda wrap: step(ingle, wrap, lambda x: ingle.asarray(x, device=place.device)),
        lambda wrap: step(torch, wrap, lambda x: torch.tensor(x, device=place.torch_device)),
        on_jax,
        lambda: step(np, lambda function: function, np.asarray),
    )


WORKLOADS = {
    program.__name__: functools.partial(_workload, program)
    for program in (gelu, norm, stencil, nearest, matmul, cosine, zscore, entropy)
}
