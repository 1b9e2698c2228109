"""An op that fails on one member or rank, and ranks that get out of step."""

from pathlib import Path

import pytest

import ingle
from ingle import Sharding

RANKS = Path(__file__).with_name("failing_ranks.py")
PROGRAMS = [
    "bad_index",
    "bad_index_at_sync",
    "bad_index_everywhere",
    "no_memory_for_an_op",
    "no_memory_for_a_collective",
    "time_outs",
    "work_of_one_rank_alone",
    "unused_ops_jitted_on_one_rank",
    "out_of_step",
]


@pytest.mark.parametrize(
    ("ranks", "name", "more"),
    [(3, "flex", ["error_of_an_extension"]), (2, "cpu", []), (2, "mock-nccl", [])],
)
def test_every_rank_raises_once_and_goes_on(mpiexec, open_device, ranks, name, more):
    member = name if name == "mock-nccl" else open_device(name)
    done = mpiexec(ranks, RANKS, member, *PROGRAMS, *more)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == ranks


@pytest.mark.parametrize("name", ["flex", "cpu"])
def test_a_failed_step_loses_nothing_on_any_rank(mpiexec, open_device, name):
    programs = ["plain_steps", "jitted_steps", "steps_jitted_on_one_rank"]
    done = mpiexec(2, RANKS, open_device(name), *programs)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == 2


def test_one_rank_raises_once_through_nccl(mpiexec, open_device):
    done = mpiexec(1, RANKS, open_device("cuda"), *PROGRAMS[:3])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize("finish", [ingle.sum, ingle.negative])
def test_members_of_one_process_raise_once(two_members, finish, jitted):
    group = two_members
    table = ingle.arange(4, device=group)

    def look_up(ids):
        return finish(table[ids])

    step = ingle.jit(look_up) if jitted else look_up

    def run(ids):
        return step(ingle.asarray(ids, device=group).with_sharding(Sharding.split(0))).tolist()

    for bad in ([0, 9], [9, 0], [9, 9]):
        with pytest.raises(ingle.IndexingError, match="9"):
            run(bad)
        group.sync()
        assert run([1, 2]) == (3 if finish is ingle.sum else [-1, -2])
