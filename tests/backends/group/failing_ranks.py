"""What each rank runs in the tests of failures: `failing_ranks.py DEVICE PROGRAM...`."""

import contextlib
import signal
import sys
from unittest import mock

import mock_nccl
import numpy as np
import pytest
import split_steps
from mpi4py import MPI

import ingle
from ingle import Device, GroupError, Sharding, extension

RANK, LAST = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size - 1
WHOLE, ROWS, COLUMNS = Sharding.replicated(), Sharding.split(0), Sharding.split(1)
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)
GOOD, BAD = [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 10]


def rows(group, values):
    return ingle.asarray(values, device=group).with_sharding(ROWS)


def outcomes(work, batches):
    """Each batch's result, or its error's class."""
    found = []
    for batch in batches:
        try:
            found.append(work(batch))
        except Exception as error:
            found.append(type(error))
    return found


def bad_index(group):
    table = ingle.asarray(TABLE, device=group)
    batches = [GOOD, BAD, GOOD[::-1], BAD[::-1], [99] * 6, [9] * 6, GOOD]
    ways = {
        "all-reduce": lambda x: x.sum(),
        "max": lambda x: x.max(),
        "all-gather": lambda x: x * 2,
        "reduce-scatter": lambda x: x.sum(0).with_sharding(ROWS),
        "all-to-all": lambda x: x.with_sharding(COLUMNS),
    }
    for name, way in ways.items():

        def plain(ids, way=way):
            return way(table[ids])

        for step in (plain, ingle.jit(plain)):
            expected = [
                way(ingle.asarray(TABLE[ids], device="flex")).tolist()
                if max(ids) < 10
                else ingle.IndexingError
                for ids in batches
            ]
            assert (
                outcomes(lambda ids, f=step: f(rows(group, ids)).tolist(), batches) == expected
            ), name
            group.sync()


def bad_index_at_sync(group):
    table = ingle.asarray(TABLE, device=group)

    def work(ids):
        held = table[rows(group, ids)]
        group.sync()
        return held.shape

    assert outcomes(work, [BAD, GOOD]) == [ingle.IndexingError, (6, 4)]


def bad_index_everywhere(group):
    table = ingle.asarray(TABLE, device=group)

    def work(ids):
        ids = ingle.asarray(ids, device=group)
        first, second = table[ids], table[ids + 1]
        return first.sum().item() + second.with_sharding(ROWS).sum().item()

    assert outcomes(work, [BAD, [0]]) == [ingle.IndexingError, TABLE[:2].sum()]


def no_memory_for_an_op(group):
    def read(length):
        x = rows(group, [[1.0]]).broadcast_to((1, length))
        return ingle.cumulative_sum(x, axis=1)[:, -1].tolist()

    assert outcomes(read, [2**46, 3]) == [ingle.OutOfMemoryError, [3]]


def no_memory_for_a_collective(group):
    x = rows(group, TABLE)
    transport = type(group._backend._resharder.collectives)
    refusal = mock.patch.object(transport, "prepare_all_gather", side_effect=MemoryError)
    with (
        pytest.raises(ingle.OutOfMemoryError),
        refusal if RANK == LAST else contextlib.nullcontext(),
    ):
        x.tolist()
    assert x.tolist() == TABLE.tolist()


def time_outs(group):
    """A handler's error is raised as it is, and isn't taken for an op's failure."""
    error = TimeoutError()

    def handler(number, frame):
        raise error

    def time_out(*arguments):
        signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    x, backend = rows(group, TABLE), group._backend
    for owner, name in [
        (backend._resharder.collectives, "prepare_all_gather"),
        (backend._members[0], "upload"),
    ]:
        with pytest.raises(TimeoutError) as caught, mock.patch.object(owner, name, time_out):
            (x + rows(group, TABLE)).tolist()
        assert caught.value is error


def work_of_one_rank_alone(group):
    """Reading and computing replicated tensors concerns no other rank."""
    total = rows(group, TABLE).sum()
    assert total.item() == 780
    if RANK == 0:
        assert (total / 2).item() == 390
        group.sync()
    assert (rows(group, TABLE) * total).sum().item() == 780**2


def failed_steps(group, wrap):
    for check in split_steps.CHECKS:
        for splits_targets in (False, True):
            check(group, wrap, splits_targets)


def plain_steps(group):
    failed_steps(group, lambda f: f)


def jitted_steps(group):
    failed_steps(group, ingle.jit)


def steps_jitted_on_one_rank(group):
    failed_steps(group, ingle.jit if RANK == LAST else lambda f: f)


def unused_ops_jitted_on_one_rank(group):
    """The other ranks run their collectives, so the replay must too."""

    def total(x):
        x.max()
        result = x.sum()
        x.with_sharding(COLUMNS)
        return result

    step = ingle.jit(total) if RANK == LAST else total
    assert [step(rows(group, TABLE + n)).item() for n in range(5)] == [*range(780, 980, 40)]


def strays(group, work):
    world = group._backend._resharder.collectives.world
    with pytest.raises(GroupError, match="different data or by different ops"):
        work()
    with pytest.raises(GroupError, match="different ways"):
        rows(group, TABLE).sum().item()
    world._disagreement = None  # So that one job can test every way.


def out_of_step(group):
    mine, member = int(RANK == LAST), Device._of(group._backend._members[0])
    x, both = rows(group, TABLE), ingle.asarray(np.stack([TABLE, -TABLE]), device=group)
    total = ingle.jit(lambda x, scale: (x * scale).sum())
    assert [total(x, 2).item() for _ in range(3)] == [1560] * 3

    def skips_a_draw():
        if mine:
            ingle.random.uniform(6, device=group)
        return ingle.random.uniform(6, device=group).with_sharding(ROWS).sum().item()

    def moved_from(device):
        return ingle.asarray(TABLE + mine, device=device).to_device(group).with_sharding(ROWS)

    for work in [
        lambda: rows(group, TABLE + mine).sum().item(),
        lambda: rows(group, TABLE[::-1] if mine else TABLE).tolist(),
        lambda: both[mine].with_sharding(ROWS).max().item(),
        lambda: (ingle.sin(x) if mine else ingle.cos(x)).with_sharding(COLUMNS),
        lambda: (x * (-1 - mine)).sum(0).with_sharding(ROWS),
        lambda: ingle.full((6,), mine, device=group).with_sharding(ROWS).tolist(),
        lambda: total(x, 2 + mine).item(),
        lambda: total(rows(group, TABLE + mine), 2).item(),
        lambda: moved_from(member).tolist(),
        lambda: moved_from("ndarray").tolist(),
        skips_a_draw,
    ]:
        strays(group, work)
    group.seed(0)


def error_of_an_extension(group):
    @extension.op
    def picky(x):
        return x

    @picky.implementation("numpy")
    def _(x):
        if RANK == LAST and x[0] < 0:
            raise KeyError("negative")
        return x

    def work(value):
        return (picky(ingle.asarray([value], device=group)) * rows(group, [1, 2, 3])).sum().item()

    assert outcomes(work, [1, -1, 2]) == [6, KeyError, 12]


if __name__ == "__main__":
    group = mock_nccl.group() if sys.argv[1] == "mock-nccl" else Device.group_mpi(sys.argv[1])
    for program in sys.argv[2:]:
        globals()[program](group)
        assert rows(group, GOOD).sum().item() == 15, program
    print("finished")
