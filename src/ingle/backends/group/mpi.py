"""Collectives through MPI, on host memory."""

from __future__ import annotations

import itertools

import numpy as np
from mpi4py import MPI

from ingle.backend.base import Handle
from ingle.backends.group.collectives import ByRank
from ingle.backends.group.network import Network
from ingle.core.dtypes import Array
from ingle.ir.op import Spec


class HostMpi(Network):
    def sum(self, term: Handle, spec: Spec) -> Handle:
        total = self._flat([term], [spec])
        self.world.comm.Allreduce(MPI.IN_PLACE, total)
        return self._adopt(total, spec)

    def sum_own(self, terms: ByRank[Handle], specs: ByRank[Spec]) -> Handle:
        own = specs[self.member.rank]
        total = np.empty(own.size, own.dtype.numpy)
        counts = [spec.size for spec in specs]
        self.world.comm.Reduce_scatter(self._flat(terms, specs), total, counts)
        return self._adopt(total, own)

    def gather(self, part: Handle, specs: ByRank[Spec]) -> ByRank[Handle]:
        sent, room = self._flat([part], [specs[self.member.rank]]), _room_for(specs)
        self.world.comm.Allgatherv(sent.view(np.uint8), _as_bytes(room, specs))
        return self._adopt_all(room, specs)

    def exchange(
        self, parts: ByRank[Handle], sent: ByRank[Spec], received: ByRank[Spec]
    ) -> ByRank[Handle]:
        room = _room_for(received)
        self.world.comm.Alltoallv(
            _as_bytes(self._flat(parts, sent), sent), _as_bytes(room, received)
        )
        return self._adopt_all(room, received)

    def _flat(self, handles: ByRank[Handle], specs: ByRank[Spec]) -> Array:
        """The values end to end, in an array that may be written to."""
        arrays = self.member.backend.download_all(list(zip(handles, specs, strict=True)))
        return arrays[0].ravel() if len(arrays) == 1 else np.concatenate(arrays, axis=None)

    def _adopt(self, flat: Array, spec: Spec) -> Handle:
        array, backend = flat.reshape(spec.shape), self.member.backend
        shared = backend.share(array)
        return backend.upload(array) if shared is None else shared

    def _adopt_all(self, flat: Array, specs: ByRank[Spec]) -> list[Handle]:
        ends = list(itertools.accumulate(spec.size for spec in specs))
        return [self._adopt(*pair) for pair in zip(np.split(flat, ends[:-1]), specs, strict=True)]


def _room_for(specs: ByRank[Spec]) -> Array:
    return np.empty(sum(spec.size for spec in specs), specs[0].dtype.numpy)


def _as_bytes(flat: Array, specs: ByRank[Spec]) -> tuple[Array, list[int]]:
    """mpi4py's description of a buffer in pieces. Bytes, because MPI has no half types."""
    return flat.view(np.uint8), [spec.nbytes for spec in specs]
