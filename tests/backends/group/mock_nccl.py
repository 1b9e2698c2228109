"""NCCL's calls on host memory, over MPI. It checks roots, peers, counts and types with no GPU."""

import ctypes
from unittest import mock

import numpy as np
from mpi4py import MPI

from ingle import Device
from ingle.backends.flex import FlexBackend
from ingle.backends.group import nccl
from ingle.device.selector import Selector

WORLD = MPI.COMM_WORLD
DATA_TYPES = ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
UNIQUE_ID = bytes(range(128))


def memory(address, count, data_type):
    dtype = np.dtype(DATA_TYPES[data_type])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def library():
    pending = []

    def get_unique_id(unique):
        unique.internal[:] = UNIQUE_ID

    def init_rank(communicator, size, unique, rank):
        assert (size, bytes(unique), rank) == (WORLD.size, UNIQUE_ID, WORLD.rank)

    def all_reduce(source, target, count, data_type, op, *queue):
        buffers = memory(source, count, data_type), memory(target, count, data_type)
        pending.append(WORLD.Iallreduce(*buffers, [MPI.SUM][op]))

    def reduce(source, target, count, data_type, op, root, *queue):
        result = memory(target, count, data_type) if root == WORLD.rank else None
        pending.append(WORLD.Ireduce(memory(source, count, data_type), result, [MPI.SUM][op], root))

    def broadcast(source, target, count, data_type, root, *queue):
        if root == WORLD.rank:
            memory(target, count, data_type)[:] = memory(source, count, data_type)
        pending.append(WORLD.Ibcast(memory(target, count, data_type), root))

    def transfer(start):
        return lambda address, count, data_type, peer, *queue: pending.append(
            start(memory(address, count, data_type), peer)
        )

    return mock.Mock(
        ncclGetUniqueId=get_unique_id,
        ncclCommInitRank=init_rank,
        ncclAllReduce=all_reduce,
        ncclReduce=reduce,
        ncclBroadcast=broadcast,
        ncclSend=transfer(WORLD.Isend),
        ncclRecv=transfer(WORLD.Irecv),
        ncclGroupStart=pending.clear,
        ncclGroupEnd=lambda: MPI.Request.Waitall(pending),
    )


class HostMember(FlexBackend):
    def __init__(self):
        super().__init__(Selector("cuda", 900))
        self.runtime, self.queue, self.contiguous = mock.Mock(stream=0), mock.MagicMock(), []
        self.runtime.second_stream.run = lambda launch: launch(1)

    def allocate(self, spec):
        return np.empty(spec.shape, spec.dtype.numpy)

    def device_pointer(self, handle):
        self.contiguous.append(np.ascontiguousarray(handle))
        return self.contiguous[-1].ctypes.data


def group():
    with mock.patch.object(nccl, "_library", return_value=library()):
        return Device.group_mpi(Device._of(HostMember()))
