"""wgpu beside cuda, in float32 and with no `jit`: `python -m benchmarks.wgpu_beside_cuda`."""

import argparse
import functools
import itertools
import statistics
import time

import numpy as np

import ingle
from benchmarks.workloads import arrays
from benchmarks.workloads.models import GPT, SLOTS, Config
from ingle import optim, random

ROUNDS = 5
SECONDS_PER_ROUND = 0.1


def array_program(program, shapes, device):
    operands = [random.normal(shape, device=device) for shape in shapes]
    return lambda: program(ingle, *operands)


def gpt_train(config, batch, device):
    model = GPT(config, device.autodiff())
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    shape = (batch, config.context + 1)
    text = np.random.default_rng(0).integers(config.vocabulary, size=shape, dtype=np.int32)
    x, y = (ingle.asarray(part, device=device) for part in (text[:, :-1], text[:, 1:]))

    def step():
        loss = ingle.cross_entropy(model(x), y)
        optimizer.step(loss.backward())
        return loss

    return step


def decode(config, device):
    model, counter = GPT(config, device), itertools.count()
    cache = model.new_cache(SLOTS)

    def step():
        position = ingle.asarray([next(counter) % SLOTS], device=device)
        logits = model.next_logits(position[None], cache, position)
        logits.argmax(-1).item()
        return logits

    return step


def workloads(is_gpu):
    """A software adapter gets small sizes. On a GPU, a batch of 4 has 0.8 GB of logits."""
    big, side = ((16384, 4096), 4096) if is_gpu else ((512, 512), 256)
    small_model = Config(512, SLOTS, 1, 2, 64)
    shapes = {
        arrays.gelu: [big, big[1:], big[1:]],
        arrays.norm: [big, big[1:], big[1:]],
        arrays.stencil: [big],
        arrays.matmul: [(side, side)] * 2,
    }
    return {
        **{f.__name__: functools.partial(array_program, f, each) for f, each in shapes.items()},
        "gpt-train": functools.partial(gpt_train, Config(50304) if is_gpu else small_model, 4),
        "decode": functools.partial(decode, Config() if is_gpu else small_model),
        "add16": functools.partial(array_program, lambda xp, a, b: a + b, [(16,), (16,)]),
    }


def timed(step, device, count):
    """The seconds for each step, and the last one's result."""
    start = time.perf_counter()
    for _ in range(count):
        result = step()
        device.flush()
    device.sync()
    return (time.perf_counter() - start) / count, result


def check(got, wanted):
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    if not error <= 1e-3:
        raise AssertionError(f"the devices differ by {error:.2g}")


def medians(make_step, devices):
    steps = {}
    for device in devices:
        device.seed(0)
        steps[device] = make_step(device)
    check(*(timed(step, device, 3)[1].numpy() for device, step in steps.items()))
    counts = {d: max(int(SECONDS_PER_ROUND / timed(step, d, 2)[0]), 2) for d, step in steps.items()}
    rounds = [[timed(step, d, counts[d])[0] for d, step in steps.items()] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="by default, all")
    parser.add_argument("--beside", default="cuda", help="the other device (default: cuda)")
    options = parser.parse_args()
    devices = ingle.Device.wgpu(), ingle.Device(options.beside)
    known = workloads(devices[0].hardware().kind == "gpu")
    if unknown := set(options.workloads) - set(known):
        parser.error(f"the workloads are {', '.join(known)}, not {', '.join(sorted(unknown))}")
    for device in devices:
        print(f"{device} on {device.hardware().name} ({device.hardware().driver})")
    for name in options.workloads or known:
        ours, theirs = (seconds * 1e3 for seconds in medians(known[name], devices))
        print(f"{name:<10}{ours:10.3f} ms{theirs:10.3f} ms{ours / theirs:8.2f}x", flush=True)
        for device in devices:
            device.memory_cleanup()


if __name__ == "__main__":
    main()
