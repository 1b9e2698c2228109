"""Groups across processes, under a real `mpiexec`."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from parallel_train import batches, new_model, step
from safetensors.numpy import load_file

from ingle import Device, GroupError, optim

pytestmark = pytest.mark.minimums

RANKS = Path(__file__).with_name("ranks.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "parallel_train.py"


@functools.cache
def on_one_device():
    model = new_model(Device.flex(), "single")
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    return model, [step(model, optimizer, batch, "single").item() for batch in batches(20)]


def check_example(mpiexec, ranks, member, mode, folder):
    path = folder / "model.safetensors"
    done = mpiexec(ranks, EXAMPLE, "--mpi", "--members", member, "--mode", mode, "--save", path)
    assert done.returncode == 0, done.stderr
    model, expected = on_one_device()
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
    assert float(re.search(r"(\S+) collectives", done.stdout)[1]) > 0
    stored = load_file(path)
    assert stored.keys() == dict(model.named_parameters()).keys()
    np.testing.assert_allclose(stored["wte.weight"], model.wte.weight.numpy(), atol=1e-3)


def check_collectives(mpiexec, ranks, member):
    done = mpiexec(ranks, RANKS, "collectives", member)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("total=10") == ranks


@pytest.mark.parametrize("mode", ["data", "tensor", "sharded"])
def test_two_ranks_give_one_devices_losses(mpiexec, mode, tmp_path):
    check_example(mpiexec, 2, "flex", mode, tmp_path)


@pytest.mark.parametrize(("ranks", "member"), [(2, "flex"), (3, "flex"), (2, "cpu")])
def test_every_collective(mpiexec, open_device, ranks, member):
    check_collectives(mpiexec, ranks, open_device(member))


def test_big_collectives_go_in_chunks(mpiexec):
    done = mpiexec(3, RANKS, "collectives_in_chunks", "flex")
    assert done.returncode == 0, done.stderr


def test_nccl_calls_pair_up_across_three_ranks(mpiexec):
    check_collectives(mpiexec, 3, "mock-nccl")


def test_every_collective_through_nccl(mpiexec, open_device):
    check_collectives(mpiexec, 1, open_device("cuda"))


@pytest.mark.parametrize("mode", ["data", "tensor", "sharded"])
def test_one_rank_trains_through_nccl(mpiexec, open_device, mode, tmp_path):
    check_example(mpiexec, 1, open_device("cuda"), mode, tmp_path)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("raises", r"Rank 1 failed:.*KeyError: 'only on this rank'"),
        ("exits", r"no data on this rank.*rank 0 was about to all-reduce .* rank 1 to exit"),
        ("strays", r"rank 0 was about to all-gather float32 .* but rank 1 to all-reduce"),
        ("indexes_past_the_end", r"failed:.*IndexingError.*failed on rank 1"),
        ("dies", r"(?i)signal"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_its_error(mpiexec, program, message):
    done = mpiexec(2, RANKS, program, "flex")
    assert done.returncode != 0 and "total" not in done.stdout
    assert re.search(message, done.stdout + done.stderr, re.DOTALL), done.stderr


def test_the_local_device_must_be_plain():
    with pytest.raises(GroupError, match=r"autodiff\(\) on the group"):
        Device.group_mpi(Device.flex().autodiff())
