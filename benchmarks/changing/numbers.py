"""Jitted steps whose number arguments change, and a thread that works beside a recording."""

import itertools
import math
import threading
import time

import numpy as np

import ingle
from benchmarks.changing.harness import Comparison, seconds
from ingle import nn, optim

BATCH, BATCHES, CALLS = 32, 400, 50


def _step(place, uses_its_number):
    rng, device = np.random.default_rng(0), place.device
    first, last = (nn.Linear(*sizes, device=device.autodiff()) for sizes in ((784, 256), (256, 10)))
    model = nn.Sequential(first, nn.ReLU(), last)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    data = ingle.asarray(rng.standard_normal((BATCH * BATCHES, 784), np.float32), device=device)
    labels = ingle.asarray(rng.integers(10, size=BATCH * BATCHES, dtype=np.int32), device=device)
    batch = data[:BATCH].copy(), labels[:BATCH].copy()

    @ingle.jit
    def step(i):
        x, y = batch
        if uses_its_number:
            optimizer.lr = 1e-3 * (1 + math.cos(math.pi * i / BATCHES)) / 2
            x, y = data[i * BATCH : (i + 1) * BATCH], labels[i * BATCH : (i + 1) * BATCH]
        loss = ingle.cross_entropy(model(x), y)
        optimizer.step(loss.backward())
        return loss

    numbers = itertools.cycle(range(BATCHES))
    return lambda: [step(i) for i in itertools.islice(numbers, CALLS)][-1]


def jit_numbers(place):
    """The number sets the rate through `math.cos`, and picks the batch."""
    steps = [_step(place, uses_its_number) for uses_its_number in (True, False)]
    rounds = ([seconds(step, place.device.sync) / CALLS for step in steps] for _ in range(16))
    return Comparison("a step that ignores it", rounds, 1)


def beside_jit(place):
    """Small ops while another thread records a long function, and while it runs that plainly."""
    x = ingle.ones(16, device=place.device)

    def long_function(x):
        return x + sum(math.isqrt(i) for i in range(60_000))

    def seconds_per_op(call):
        thread, count = threading.Thread(target=call, args=(x,)), 0
        start = time.perf_counter()
        thread.start()
        while thread.is_alive():
            x + x
            count += 1
        return (time.perf_counter() - start) / max(count, 1)

    def rounds():
        for _ in range(6):
            jitted = ingle.jit(long_function)
            jitted(x)
            yield (
                seconds_per_op(jitted),
                seconds_per_op(lambda x: [long_function(x) for _ in range(20)]),
            )
            assert jitted.report().recorded == 1

    return Comparison("a busy thread", rounds(), 1)


WORKLOADS = {"jit-numbers": jit_numbers, "beside-jit": beside_jit}
