"""Tokens per second of data-parallel ranks, against as many independent runs side by side.

mpiexec -n 2 python benchmarks/parallel.py [--device cpu] [--rounds 9]

Each rank is held to one core, and trains the gpt-train workload's CPU model on 8 x 128 tokens.
The target is a ratio of at least 0.8.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
BATCH, LENGTH, STEPS_PER_ROUND = 8, 128, 3


def keep_to_one_core():
    """Thread pools size themselves on import, so this has to come first."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[WORLD.rank % len(cores)]})
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")


def trainer(device, mode, batch):
    """A function that takes one step, and returns its loss."""
    from gpt import Config
    from parallel_train import new_model, step

    from ingle import optim

    model = new_model(device, mode, Config(4096, LENGTH, layers=4, heads=4, width=256))
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    return lambda: step(model, optimizer, batch, mode).item()


def seconds_per_step(train):
    """The time of the slowest rank."""
    WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(STEPS_PER_ROUND):
        train()
    return WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / STEPS_PER_ROUND


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    keep_to_one_core()
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import numpy as np

    from ingle import Device

    tokens = np.random.default_rng(0).integers(4096, size=(WORLD.size, BATCH, LENGTH + 1))
    tokens = tokens.astype(np.int32)
    together = trainer(Device.group_mpi(options.device), "data", np.concatenate(tokens))
    apart = trainer(Device(options.device), "single", tokens[WORLD.rank])
    np.testing.assert_allclose(together(), WORLD.allreduce(apart()) / WORLD.size, atol=1e-4)

    rounds = [(seconds_per_step(apart), seconds_per_step(together)) for _ in range(options.rounds)]
    independent, parallel = (
        WORLD.size * BATCH * LENGTH / statistics.median(times)
        for times in zip(*rounds, strict=True)
    )
    if WORLD.rank == 0:
        print(f"{WORLD.size} independent runs on {options.device}: {independent:,.0f} tokens/s")
        print(f"{WORLD.size} data-parallel ranks: {parallel:,.0f} tokens/s")
        print(f"ratio {parallel / independent:.2f} (target: at least 0.80)")


if __name__ == "__main__":
    main()
