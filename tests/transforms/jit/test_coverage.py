"""Code as people write it is replayed, and doesn't just give the right results."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import typing

import numpy as np
import pytest

import ingle
from ingle import nn, optim

DEVICE = ingle.Device.flex().autodiff()
PLACE = {"device": DEVICE}
LAYERS = [
    (lambda: nn.Conv1d(8, 8, 3, **PLACE), 1),
    (lambda: nn.ConvTranspose1d(8, 8, 3, **PLACE), 1),
    (lambda: nn.BatchNorm1d(8, **PLACE), 1),
    (lambda: nn.GroupNorm(2, 8, **PLACE), 1),
    (lambda: nn.RMSNorm(8, **PLACE), 1),
    (lambda: nn.LSTM(8, 8, 2, **PLACE), 1),
    (lambda: nn.GRU(8, 8, bidirectional=True, **PLACE), 1),
    (lambda: nn.MultiheadAttention(8, 2, **PLACE), 3),
    (lambda: nn.TransformerEncoderLayer(8, 2, 16, **PLACE), 1),
    (lambda: nn.TransformerDecoderLayer(8, 2, 16, **PLACE), 2),
    (lambda: nn.Sequential(nn.PReLU(**PLACE), nn.MaxPool1d(2), nn.Upsample(5), nn.Flatten()), 1),
]


def replays(function):
    fast = ingle.jit(function)
    x = ingle.ones((2, 8, 8), device=DEVICE)
    for _ in range(5):
        fast(x)
    assert fast.report().replayed >= 2, fast.report()


@pytest.mark.parametrize(("make", "operands"), LAYERS)
def test_a_step_of_each_kind_of_layer(make, operands):
    model = make()
    optimizer = optim.AdamW(model.parameters(), lr=optim.schedules.cosine(0.1, 9))

    def step(x):
        model.train()
        y = model(*[x] * operands)
        loss = ((y[0] if isinstance(y, tuple) else y) ** 2).mean()
        grads = loss.backward()
        norm = optim.clip_grad_norm(model.parameters(), grads, 1.0)
        optimizer.step(grads)
        return {"loss": loss, "norm": norm}

    replays(step)


@dataclasses.dataclass
class Output:
    logits: ingle.Tensor
    size: int


class Pair(typing.NamedTuple):
    first: ingle.Tensor
    second: ingle.Tensor


TABLE = np.arange(8, dtype=np.float32)
LAYERS_BY_NAME = nn.ModuleDict({"first": nn.ReLU(), "second": nn.Tanh()})


@functools.cache
def mask(size):
    return ingle.tril(ingle.ones((size, size), device=DEVICE))


@functools.singledispatch
def doubled(x):
    return x * 2


def in_contexts(x):
    with contextlib.nullcontext(), contextlib.ExitStack(), np.errstate(all="ignore"):
        assert isinstance(x, ingle.Tensor | np.ndarray), f"not a tensor: {type(x)}"
        return typing.cast("ingle.Tensor", x) + 1


def with_einops(x):
    from einops.array_api import rearrange

    return rearrange(x, "b (h d) t -> b h t d", h=2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Output(x + 1, len(x)),
        lambda x: Pair(x + 1, x * 2)._replace(first=x - 1),
        lambda x: x * TABLE * np.sqrt(x.shape[-1]) / math.log(2),
        lambda x: x * mask(x.shape[-1]),
        lambda x: doubled(x),
        lambda x: copy.copy(x) + sum(itertools.repeat(x, 2)),
        lambda x: functools.reduce(lambda y, f: f(y), LAYERS_BY_NAME.values(), x),
        lambda x: LAYERS_BY_NAME.first(x),
        lambda x: ingle.linalg.vector_norm(ingle.random.normal(x.shape, device=x.device) + x),
        lambda x: x.__array_namespace__().exp(x).astype(getattr(ingle, "float" + "16")),
        ingle.grad(lambda x: (x**2).sum()),
        in_contexts,
        with_einops,
    ],
)
def test_common_python(function):
    replays(function)
