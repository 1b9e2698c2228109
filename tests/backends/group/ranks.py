"""What each rank runs in the MPI tests: `ranks.py PROGRAM DEVICE`."""

import os
import signal
import sys

import mock_nccl
import numpy as np
from mpi4py import MPI

import ingle
from ingle import Device, Sharding

RANK = MPI.COMM_WORLD.rank
WHOLE, ROWS, COLUMNS = Sharding.replicated(), Sharding.split(0), Sharding.split(1)


def collectives(group):
    """Each collective in each dtype, with uneven and empty parts."""
    names = "bool int8 uint16 int32 uint32 int64 float16 bfloat16 float32 float64 complex64"
    for dtype in filter(group.supports_dtype, names.split()):
        for rows in (5, 1):
            whole = ingle.arange(rows * 7, device=group).reshape(rows, 7).astype(dtype)
            whole = whole * (1 + 2j) if dtype == "complex64" else whole
            x, order = whole.with_sharding(ROWS), list(reversed(range(rows)))
            for moved, expected in [
                (x.with_sharding(WHOLE), whole),
                (x.with_sharding(COLUMNS), whole),
                (x[order], whole[::-1]),
                (x[order].with_sharding(ROWS), whole[::-1]),
                (x[:, :0], whole[:, :0]),
                (x[:, :0].with_sharding(COLUMNS), whole[:, :0]),
            ]:
                np.testing.assert_array_equal(moved.numpy(), expected.numpy(), dtype)
    stats = group.stats()
    assert min(stats.all_reduces, stats.all_gathers, stats.reduce_scatters, stats.all_to_alls) > 0

    assert np.isnan(ingle.asarray([1, 2, np.nan], device=group).with_sharding(ROWS).max().item())
    draws = MPI.COMM_WORLD.allgather(ingle.random.uniform(4, device=group).tolist())
    assert draws == draws[:1] * len(draws)


def collectives_in_chunks(group):
    """As with 2 GiB and more, which an MPI library may refuse to move in one call."""
    from ingle.backends.group import mpi

    class Limited(MPI.Intracomm):
        pass

    def limited(name):
        def call(self, *arguments, **options):
            buffers = [each[0] if isinstance(each, tuple) else each for each in arguments]
            assert max(getattr(each, "nbytes", 0) for each in buffers) <= 24, name
            return getattr(MPI.Intracomm, name)(self, *arguments, **options)

        return call

    names = "Allreduce Reduce Reduce_scatter Allgatherv Bcast Alltoallv Isend Irecv"
    for name in names.split():
        setattr(Limited, name, limited(name))
    world = group._backend._resharder.collectives.world
    world.comm, mpi.MAX_MESSAGE_BYTES = Limited(world.comm), 24
    collectives(group)


def raises(group):
    if RANK == 1:
        raise KeyError("only on this rank")


def exits(group):
    if RANK == 1:
        sys.exit("no data on this rank")


def dies(group):
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def strays(group):
    x = ingle.ones(6, device=group).with_sharding(ROWS)
    if RANK == 0:
        print(x)


def indexes_past_the_end(group):
    ingle.arange(3, device=group)[ingle.asarray([0, 7], device=group).with_sharding(ROWS)].tolist()


if __name__ == "__main__":
    group = mock_nccl.group() if sys.argv[2] == "mock-nccl" else Device.group_mpi(sys.argv[2])
    globals()[sys.argv[1]](group)
    print(f"total={ingle.arange(5, device=group).with_sharding(ROWS).sum().item()}")
