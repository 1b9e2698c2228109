"""A remote device on loopback: gpt-train beside the local run, latency, and a 1 GiB transfer.

python benchmarks/remote.py --device cpu
"""

import argparse
import contextlib
import functools
import os
import re
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ingle
from ingle import Device, optim

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from gpt import GPT, Config

GIB = 2**30
STEPS = 10
SMALL = Config(vocabulary=4096, context=128, layers=4, heads=4, width=256), (8, 128)
LARGE = Config(vocabulary=50304, matmul_dtype=ingle.bfloat16), (16, 1024)


@contextlib.contextmanager
def served(name):
    """A server process, and its device."""
    token = secrets.token_hex(16)
    command = [sys.executable, "-m", "ingle", "serve", "--device", name, "--port", "0"]
    environment = os.environ | {"INGLE_TOKEN": token}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            banner = server.stdout.readline() + server.stdout.readline()
            yield server, Device.remote(re.search(r"INGLE_DEVICE=(\S+)", banner)[1], token=token)
        finally:
            server.terminate()


def timed(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def trainer(device, config, shape, wrap):
    """A function that takes some steps, each on a new batch, and reads the loss every so many."""
    device = device.autodiff()
    device.seed(0)
    model, rng = GPT(config, device), np.random.default_rng(0)
    optimizer = optim.AdamW(model.parameters(), 3e-4)

    @wrap
    def step(tokens):
        loss = ingle.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])
        optimizer.step(loss.backward())
        return loss.detach()

    def run(steps, every):
        for done in range(1, steps + 1):
            tokens = rng.integers(0, config.vocabulary, (shape[0], shape[1] + 1), np.int32)
            loss = step(ingle.asarray(tokens, device=device))
            device.flush()
            if done % every == 0:
                last = loss.item()
        return last

    return run


def gpt_train(local, remote, label, wrap, rounds):
    workload = LARGE if str(local).startswith(("cuda", "rocm")) else SMALL
    runs = [trainer(device, *workload, wrap) for device in (local, remote)]
    for _ in range(3):
        np.testing.assert_allclose(*(run(1, 1) for run in runs), rtol=1e-2)
    for every in (1, STEPS):
        times = [[], []]
        for _ in range(rounds):
            for run, mine in zip(runs, times, strict=True):
                run(2, 2)  # Meanwhile the other side's BLAS threads stop spinning.
                mine.append(timed(functools.partial(run, STEPS, every))[1] / STEPS)
        here, there = map(statistics.median, times)
        print(
            f"gpt-train, {label}, a read every {every}: local {here * 1e3:.1f} ms, "
            f"remote {there * 1e3:.1f} ms, {there / here:.3f}x (target: at most 1.15x)"
        )
    del runs, run
    for device in (local, remote):
        device.memory_cleanup()


def latency(remote):
    x = ingle.zeros(16, device=remote)

    def small_ops():
        y = x
        for _ in range(1000):
            y = y + 1
        return y.tolist()

    assert small_ops() == [1000] * 16
    before = remote.stats().round_trips
    ops = statistics.median(timed(small_ops)[1] for _ in range(10))
    trips = (remote.stats().round_trips - before) / 10
    read = statistics.median(timed(x.numpy)[1] for _ in range(200))
    print(f"1,000 ops and a read: {ops * 1e3:.1f} ms, {trips:g} round trips (target: 1)")
    print(f"a read alone: {read * 1e6:.0f} us")


def resident(pid, field):
    """Linux's count of a process's memory: "VmRSS" is now, and "VmHWM" the peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def transfer(server, remote):
    array = np.random.default_rng(0).integers(0, 2**32, GIB // 4, np.uint32)
    ingle.ones(1, device=remote).tolist()
    pids = os.getpid(), server.pid
    before = [resident(pid, "VmRSS") for pid in pids]
    x, there = timed(lambda: ingle.asarray(array, device=remote))
    there += timed(remote.sync)[1]
    result, back = timed(x.numpy)
    here, far = ((resident(p, "VmHWM") - b) / GIB for p, b in zip(pids, before, strict=True))
    assert np.array_equal(result, array)
    print(
        f"1 GiB, intact: {there:.2f} s there, {back:.2f} s back. Host memory grew by at most "
        f"{here:.2f} GiB in the client, which holds the result, and {far:.2f} GiB in the server"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-transfer", action="store_true", help="skip the 1 GiB transfer")
    options = parser.parse_args()
    with served(options.device) as (server, remote):
        if sys.platform == "linux" and not options.no_transfer:
            transfer(server, remote)
        latency(remote)
        for label, wrap in [("no decorator", lambda step: step), ("jit", ingle.jit)]:
            gpt_train(Device(options.device), remote, label, wrap, options.rounds)


if __name__ == "__main__":
    main()
