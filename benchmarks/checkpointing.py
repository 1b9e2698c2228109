"""What `checkpoint` round each block of a 12-layer transformer saves, and what it costs.

`python -m benchmarks checkpoint` runs it. The memory is the step's peak beyond the weights and the
optimizer's state, so it counts the gradients with the activations.
"""

import gc
import statistics
import time

import numpy as np

import ingle
from ingle import nn, optim

LAYERS, ROUNDS = 12, 5
SIZES = {"cpu": (32, 128, 128), "gpu": (16, 1024, 768)}
"""The batch, the length and the width."""


def as_it_is(function):
    return function


def make_step(device, width, wrap_block, wrap_step):
    device.seed(0)
    layer = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
    blocks = [
        nn.TransformerEncoderLayer(width, width // 64, 4 * width, **layer, device=device.autodiff())
        for _ in range(LAYERS)
    ]
    model = nn.Sequential(*map(wrap_block, blocks))
    optimizer = optim.AdamW(model.parameters(), lr=1e-4)

    def step(x):
        loss = (model(x).astype("float32") ** 2).mean()
        optimizer.step(loss.backward())
        return loss

    return wrap_step(step)


def peak_bytes(device, step, x):
    """Beyond what is in use before, and with what `jit` keeps for its replays."""
    gc.collect()
    device.sync()
    device.memory_cleanup()
    before = device.memory_usage().bytes_in_use
    losses = [step(x).item() for _ in range(4)]
    return device.memory_usage().bytes_peak - before, losses


def measure(device, wrap_step, clock=time.perf_counter):
    is_gpu = device.hardware().kind == "gpu"
    batch, length, width = SIZES["gpu" if is_gpu else "cpu"]
    dtype = "bfloat16" if is_gpu and device.supports_dtype("bfloat16") else "float32"
    x = ingle.random.normal((batch, length, width), dtype=dtype, device=device)
    wrappers = {"whole": as_it_is, "checkpointed": ingle.checkpoint}
    memory, losses = {}, {}
    for name, wrap in wrappers.items():  # One at a time, since jitted steps share an arena.
        step = make_step(device, width, wrap, wrap_step)
        memory[name], losses[name] = peak_bytes(device, step, x)
        del step
    np.testing.assert_allclose(losses["checkpointed"], losses["whole"], rtol=1e-2)
    steps = {name: make_step(device, width, wrap, wrap_step) for name, wrap in wrappers.items()}
    times = {name: [] for name in steps}
    for _ in range(4 + ROUNDS):
        for name, step in steps.items():
            start = clock()
            step(x)
            device.sync()
            times[name].append(clock() - start)
    return {
        name: {
            "seconds": statistics.median(times[name][-ROUNDS:]),
            "activation_bytes": memory[name],
        }
        for name in steps
    }


def report(contender, results):
    whole, part = results["whole"], results["checkpointed"]
    print(
        f"{'checkpoint':<19}{contender:<14}{part['seconds'] * 1e3:10.3f} ms"
        f"{part['seconds'] / whole['seconds']:8.3f}x without it   activations "
        f"{part['activation_bytes'] / 2**20:.1f} MiB of {whole['activation_bytes'] / 2**20:.1f}, "
        f"{part['activation_bytes'] / whole['activation_bytes']:.3f}x",
        flush=True,
    )


def run(device):
    found = {}
    for contender, wrap_step in {"ingle": as_it_is, "ingle.jit": ingle.jit}.items():
        found[contender] = measure(device, wrap_step)
        report(contender, found[contender])
    return found
