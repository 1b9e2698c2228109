"""Collectives through MPI, on host memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from ingle.backends.group.collectives import ByRank
from ingle.backends.group.network import Exchange, Network, Transfer
from ingle.core.dtypes import Array
from ingle.device.backend import Handle
from ingle.ir.op import Spec

MAX_MESSAGE_BYTES = 1 << 30
"""Counts and offsets are C ints before MPI 4, and so in Open MPI."""


class HostMpi(Network):
    def prepare_all_reduce(self, exchange: Exchange) -> Transfer:
        (total,) = self._download(exchange)

        def transfer() -> list[Handle]:
            for chunk in _chunks(total):
                self.world.comm.Allreduce(MPI.IN_PLACE, chunk)
            return list(map(self._adopt, [total], exchange.received))

        return transfer

    def prepare_reduce_scatter(self, exchange: Exchange) -> Transfer:
        comm, rank = self.world.comm, self.member.rank
        sent, total = _joined(self._download(exchange)), _room_for(exchange.received)

        def transfer() -> list[Handle]:
            if sent.nbytes <= MAX_MESSAGE_BYTES:
                comm.Reduce_scatter(sent, total, [spec.size for spec in exchange.sent])
            else:
                totals = iter(_chunks(total))
                for root, term in enumerate(_split(sent, exchange.sent)):
                    for chunk in _chunks(term):
                        comm.Reduce(chunk, next(totals) if root == rank else None, root=root)
            return list(map(self._adopt, [total], exchange.received))

        return transfer

    def prepare_all_gather(self, exchange: Exchange) -> Transfer:
        comm, rank, specs = self.world.comm, self.member.rank, exchange.received
        (sent,), room = self._download(exchange), _room_for(specs)

        def transfer() -> list[Handle]:
            parts = _split(room, specs)
            if room.nbytes <= MAX_MESSAGE_BYTES:
                comm.Allgatherv(_bytes(sent), (_bytes(room), [spec.nbytes for spec in specs]))
            else:
                parts[rank][:] = sent
                for root, each in enumerate(parts):
                    for chunk in _chunks(_bytes(each)):
                        comm.Bcast(chunk, root)
            return list(map(self._adopt, parts, specs))

        return transfer

    def prepare_all_to_all(self, exchange: Exchange) -> Transfer:
        comm, specs = self.world.comm, exchange.received
        outgoing, incoming = self._download(exchange), _split(_room_for(specs), specs)

        def transfer() -> list[Handle]:
            requests = [
                start(chunk, peer)
                for start, arrays in ((comm.Irecv, incoming), (comm.Isend, outgoing))
                for peer, array in enumerate(arrays)
                for chunk in _chunks(_bytes(array))
            ]
            MPI.Request.Waitall(requests)
            return list(map(self._adopt, incoming, specs))

        return transfer

    def _download(self, exchange: Exchange) -> list[Array]:
        """Each part as a flat array that may be written to."""
        values = list(zip(exchange.parts, exchange.sent, strict=True))
        return [array.ravel() for array in self.member.backend.download_all(values)]

    def _adopt(self, flat: Array, spec: Spec) -> Handle:
        array = flat.reshape(spec.shape)
        shared = self.member.backend.adopt(array)
        return self.member.upload(array) if shared is None else shared


def _room_for(specs: Sequence[Spec]) -> Array:
    return np.empty(sum(spec.size for spec in specs), specs[0].dtype.numpy)


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _split(flat: Array, specs: ByRank[Spec]) -> list[Array]:
    ends = itertools.accumulate((spec.size for spec in specs), initial=0)
    return [flat[start:end] for start, end in itertools.pairwise(ends)]


def _chunks(flat: Array) -> list[Array]:
    step = MAX_MESSAGE_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def _bytes(flat: Array) -> Array:
    """MPI has no half types."""
    return flat.view(np.uint8)
