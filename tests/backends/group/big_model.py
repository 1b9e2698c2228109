"""What each rank runs in the tests of models that outgrow one: `big_model.py PROGRAM FILE`."""

import os
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import ingle
from ingle import Device, Sharding, nn, optim, store

LAYERS, WIDTH = 12, 768
LAYER_BYTES = 4 * WIDTH * (WIDTH + 1)


def by_rows_or_columns(name, parameter):
    return Sharding.split(int(name.split(".")[0]) % 2 if parameter.ndim == 2 else 0)


def new_run(device, rule=by_rows_or_columns, seed=0, width=WIDTH):
    device.seed(seed)
    layers = [nn.Linear(width, width, device=device.autodiff()) for _ in range(LAYERS)]
    model = nn.Sequential(*layers).shard(rule)
    return model, optim.AdamW(model.parameters())


def batch_loss(model):
    weight = model[0].weight
    x = ingle.random.normal((8, weight.shape[1]), device=weight.device)
    return (model(x.with_sharding(Sharding.split(0))) ** 2).mean()


def step(model, optimizer):
    loss = batch_loss(model)
    optimizer.step(loss.backward())
    return loss.item()


def report(*losses):
    if WORLD.rank == 0:
        print(f"losses={losses}", flush=True)


def stays_within_its_share(group, path):
    """Prints the losses of two steps, and of a third after a save and a load."""
    model, optimizer = new_run(group, width=8)  # Imports and traces aren't the model's memory.
    step(model, optimizer)
    store.save_checkpoint(path, model=model, optimizer=optimizer)
    store.load_checkpoint(path, model=model, optimizer=optimizer)
    tracemalloc.start()

    def check(what, copies):
        """The share is of the weights, and of their gradients and moments where those exist."""
        peak, share = tracemalloc.get_traced_memory()[1], copies * LAYERS * LAYER_BYTES / WORLD.size
        print(f"{what}: {peak / (1.3 * share + LAYER_BYTES):.2f} of the limit", flush=True)
        assert share <= peak <= 1.3 * share + LAYER_BYTES, what
        tracemalloc.reset_peak()

    model, optimizer = new_run(group)
    check("making", 1)
    losses = [step(model, optimizer) for _ in range(2)]
    check("training", 4)
    store.save_checkpoint(path, model=model, optimizer=optimizer, info=WORLD.rank * "x")
    check("saving", 3)
    del model, optimizer
    model, optimizer = new_run(group, seed=1)
    store.load_checkpoint(path, model=model, optimizer=optimizer)
    check("loading", 3)
    report(*losses, step(model, optimizer))


def resumes(group, path):
    model, optimizer = new_run(group, lambda name, x: Sharding.split(-1, blocks=2), seed=1)
    store.load_checkpoint(path, model=model, optimizer=optimizer)
    report(step(model, optimizer))


def is_killed_while_saving(group, path):
    from ingle.formats.safetensors import parts

    model, optimizer = new_run(group, width=8)
    store.save_checkpoint(path, model=model, optimizer=optimizer, info="first")
    step(model, optimizer)
    write, calls = parts._write, iter(range(40))

    def write_or_die(*arguments):
        write(*arguments)
        if next(calls, None) is None and WORLD.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    parts._write = write_or_die
    store.save_checkpoint(path, model=model, optimizer=optimizer, info="second")


def survives_bad_saves(group, path):
    from ingle.formats.safetensors import parts

    model, _ = new_run(group, width=5)
    model.save(f"{path}.{WORLD.rank}")  # Ranks with paths of their own each get a whole file.
    model.save(path)
    wanted = {name: x.numpy() for name, x in store.open(f"{path}.{WORLD.rank}").items()}

    def full_disk(draft):
        if WORLD.rank == 1:
            raise store.FileError("no space left")

    parts._flush = full_disk
    with pytest.raises(store.FileError, match="no space left"):
        new_run(group, seed=1, width=5)[0].save(path)
    np.testing.assert_equal({name: x.numpy() for name, x in store.open(path).items()}, wanted)


def overlaps(group, path):
    """The first gradient's collective waits for the backward pass to get a layer further."""
    world, reached = group._backend._collectives.world, threading.Event()
    for rule in (by_rows_or_columns, lambda name, x: Sharding.replicated()):
        model, optimizer = new_run(group, rule, width=8)
        reference = new_run(Device.flex(), width=8)
        jitted = ingle.jit(lambda: optimizer.step(batch_loss(model).backward()))  # noqa: B023
        for _ in range(5):
            before = group.stats().overlapped
            jitted()
            step(*reference)
        assert (group.stats().overlapped - before, jitted.report().replayed > 0) == (24, True)
        np.testing.assert_allclose(
            model[0].weight.numpy(), reference[0][0].weight.numpy(), atol=1e-5
        )

        def note(module, args):
            args[0].register_hook(lambda g: reached.set())

        reached.clear()
        blocker = world.mover.submit(reached.wait, 60)
        with model[-1].register_forward_pre_hook(note):
            step(model, optimizer)
        assert blocker.result()

    for _ in range(2):  # From the second time on, accumulating takes one all-reduce again.
        before = group.stats().all_reduces
        optimizer.step(optim.add_gradients(*[batch_loss(model).backward() for _ in range(2)]))
    assert group.stats().all_reduces - before == 2 * LAYERS


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD as WORLD

    globals()[sys.argv[1]](Device.group_mpi("flex"), sys.argv[2])
