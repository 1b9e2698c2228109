"""Collectives through MPI, on host memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from ingle.backends.group.collectives import ByRank
from ingle.backends.group.network import Network, Transfer
from ingle.core.dtypes import Array
from ingle.device.backend import Handle
from ingle.ir.op import Spec

MAX_MESSAGE_BYTES = 1 << 30
"""Counts and offsets are C ints before MPI 4, and so in Open MPI."""


class HostMpi(Network):
    def sum(self, term: Handle, spec: Spec) -> Transfer[Handle]:
        total = self._flat([term], [spec])

        def transfer() -> Handle:
            for chunk in _chunks(total):
                self.world.comm.Allreduce(MPI.IN_PLACE, chunk)
            return self._adopt(total, spec)

        return transfer

    def sum_own(self, terms: ByRank[Handle], specs: ByRank[Spec]) -> Transfer[Handle]:
        comm, rank = self.world.comm, self.member.rank
        sent, total = self._flat(terms, specs), _room_for([specs[rank]])

        def transfer() -> Handle:
            if sent.nbytes <= MAX_MESSAGE_BYTES:
                comm.Reduce_scatter(sent, total, [spec.size for spec in specs])
            else:
                totals = iter(_chunks(total))
                for root, term in enumerate(_split(sent, specs)):
                    for chunk in _chunks(term):
                        comm.Reduce(chunk, next(totals) if root == rank else None, root=root)
            return self._adopt(total, specs[rank])

        return transfer

    def gather(self, part: Handle, specs: ByRank[Spec]) -> Transfer[ByRank[Handle]]:
        comm, rank = self.world.comm, self.member.rank
        sent, room = self._flat([part], [specs[rank]]), _room_for(specs)

        def transfer() -> ByRank[Handle]:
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

    def exchange(
        self, parts: ByRank[Handle], sent: ByRank[Spec], received: ByRank[Spec]
    ) -> Transfer[ByRank[Handle]]:
        comm = self.world.comm
        outgoing, incoming = self._arrays(parts, sent), _split(_room_for(received), received)

        def transfer() -> ByRank[Handle]:
            requests = [
                start(chunk, peer)
                for start, arrays in ((comm.Irecv, incoming), (comm.Isend, outgoing))
                for peer, array in enumerate(arrays)
                for chunk in _chunks(_bytes(array))
            ]
            MPI.Request.Waitall(requests)
            return list(map(self._adopt, incoming, received))

        return transfer

    def _arrays(self, handles: ByRank[Handle], specs: ByRank[Spec]) -> list[Array]:
        """Each value as a flat array that may be written to."""
        arrays = self.member.backend.download_all(list(zip(handles, specs, strict=True)))
        return [array.ravel() for array in arrays]

    def _flat(self, handles: ByRank[Handle], specs: ByRank[Spec]) -> Array:
        arrays = self._arrays(handles, specs)
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def _adopt(self, flat: Array, spec: Spec) -> Handle:
        array = flat.reshape(spec.shape)
        shared = self.member.backend.adopt(array)
        return self.member.upload(array) if shared is None else shared


def _room_for(specs: Sequence[Spec]) -> Array:
    return np.empty(sum(spec.size for spec in specs), specs[0].dtype.numpy)


def _split(flat: Array, specs: ByRank[Spec]) -> list[Array]:
    ends = itertools.accumulate((spec.size for spec in specs), initial=0)
    return [flat[start:end] for start, end in itertools.pairwise(ends)]


def _chunks(flat: Array) -> list[Array]:
    step = MAX_MESSAGE_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def _bytes(flat: Array) -> Array:
    """MPI has no half types."""
    return flat.view(np.uint8)
