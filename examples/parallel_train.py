"""Train one GPT on several devices in three ways, by changing only how its tensors are split.

python examples/parallel_train.py --mode tensor --members cuda:0 cuda:1
mpiexec -n 2 python examples/parallel_train.py --mode data --mpi --members cpu
"""

import argparse
from pathlib import Path

import numpy as np
from gpt import GPT, Config
from train_text import python_manual

import ingle
from ingle import Device, Sharding, optim

CONFIG = Config(vocabulary=256, context=64, layers=2, heads=4, width=128)
BATCH = 8
WHOLE, BY_ROW, BY_COLUMN = Sharding.replicated(), Sharding.split(0), Sharding.split(1)


def tensor_parallel(name):
    """The first product of each pair splits its outputs, and the second its inputs."""
    if "c_attn" in name:
        return Sharding.split(0, blocks=3)  # Queries, keys and values, each split by head.
    if "c_fc" in name or name == "wte.weight":
        return BY_ROW
    return BY_COLUMN if name.endswith("c_proj.weight") else WHOLE


# For each mode, the batch's sharding, and each parameter's by its name.
MODES = {
    "single": (WHOLE, lambda name: WHOLE),
    "data": (BY_ROW, lambda name: WHOLE),
    "tensor": (WHOLE, tensor_parallel),
    "sharded": (BY_ROW, lambda name: BY_ROW),
}


def new_model(device, mode, config=CONFIG):
    """Each member draws only its own share of the weights."""
    device.seed(0)
    _, sharding_of = MODES[mode]
    return GPT(config, device.autodiff()).shard(lambda name, parameter: sharding_of(name))


def batches(count, size=BATCH, length=CONFIG.context):
    """Windows of a text's bytes. Every rank draws the same ones."""
    text = np.frombuffer(python_manual().encode(), np.uint8).astype(np.int32)
    starts = np.random.default_rng(0).integers(len(text) - length, size=(count, size, 1))
    return (text[each + np.arange(length + 1)] for each in starts)


def step(model, optimizer, batch, mode):
    batch_sharding, _ = MODES[mode]
    tokens = ingle.asarray(batch, device=model.device).with_sharding(batch_sharding)
    loss = ingle.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])
    optimizer.step(loss.backward())
    return loss.detach()


def open_group(options):
    """The device to train on, and whether this process is the one that prints."""
    names = options.members or [str(Device.default())] * (1 if options.mpi else 2)
    if not options.mpi:
        return Device(names[0]) if options.mode == "single" else Device.group(names), True
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    rank_on_this_machine = world.Split_type(MPI.COMM_TYPE_SHARED).rank
    return Device.group_mpi(names[rank_on_this_machine % len(names)]), world.rank == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", type=str.lower, choices=MODES, default="data")
    parser.add_argument("--members", nargs="+", help="device names; by default, the default twice")
    parser.add_argument("--mpi", action="store_true", help="a machine's ranks take a member each")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--save", type=Path, help="a safetensors file for the trained weights")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("needs at least one step")
    if options.save and not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent} to save in")
    try:
        device, leads = open_group(options)
    except (ImportError, ingle.IngleError) as error:
        parser.error(str(error))

    model = new_model(device, options.mode)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    for number, batch in enumerate(batches(options.steps), 1):
        loss = step(model, optimizer, batch, options.mode).item()  # Every rank has to read.
        if leads:
            print(f"step {number} loss {loss:.6f}", flush=True)
    if leads:
        print(f"{device.stats().collectives / options.steps:g} collectives a step")
    if options.save:
        model.save(options.save)  # Each rank writes its own part.


if __name__ == "__main__":
    main()
