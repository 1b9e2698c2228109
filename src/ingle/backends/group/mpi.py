"""Collectives through MPI, on host memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from mpi4py import MPI

from ingle.backends.group.collectives import ByRank
from ingle.backends.group.network import Exchange, Network, Transfer
from ingle.core.dtypes import Array
from ingle.device.backend import Handle
from ingle.ir.op import Spec

Comm: TypeAlias = MPI.Intracomm

MAX_MESSAGE_BYTES = 1 << 30
"""Counts and offsets are C ints before MPI 4, and so in Open MPI."""


class HostMpi(Network):
    """A thread runs the collectives that overlap, since MPI's own only advance inside its calls."""

    overlaps = MPI.Query_thread() == MPI.THREAD_MULTIPLE

    @property
    def channel(self) -> Comm:
        return self.world.comm

    def move_aside(self, move: Callable[[Comm], None]) -> Callable[[], None]:
        return self.world.mover.submit(move, self.world.second_comm).result

    def prepare_all_reduce(self, exchange: Exchange) -> Transfer:
        (total,), (spec,) = self._download(exchange), exchange.received

        def move(comm: Comm) -> None:
            for chunk in _chunks(total):
                comm.Allreduce(MPI.IN_PLACE, chunk)

        return Transfer(move, lambda: [self._adopt(total, spec)])

    def prepare_reduce_scatter(self, exchange: Exchange) -> Transfer:
        rank, specs, (own,) = self.member.rank, exchange.sent, exchange.received
        sent, total = _room_for(specs), _room_for([own])
        for term, part, spec in zip(_split(sent, specs), exchange.parts, specs, strict=True):
            term[:] = self.member.backend.download(part, spec).ravel()

        def move(comm: Comm) -> None:
            if sent.nbytes <= MAX_MESSAGE_BYTES:
                comm.Reduce_scatter(sent, total, [spec.size for spec in specs])
                return
            totals = iter(_chunks(total))
            for root, term in enumerate(_split(sent, specs)):
                for chunk in _chunks(term):
                    comm.Reduce(chunk, next(totals) if root == rank else None, root=root)

        return Transfer(move, lambda: [self._adopt(total, own)])

    def prepare_all_gather(self, exchange: Exchange) -> Transfer:
        rank, specs = self.member.rank, exchange.received
        (sent,), room = self._download(exchange), _room_for(specs)
        parts = _split(room, specs)

        def move(comm: Comm) -> None:
            if room.nbytes <= MAX_MESSAGE_BYTES:
                comm.Allgatherv(_bytes(sent), (_bytes(room), [spec.nbytes for spec in specs]))
                return
            parts[rank][:] = sent
            for root, each in enumerate(parts):
                for chunk in _chunks(_bytes(each)):
                    comm.Bcast(chunk, root)

        return Transfer(move, lambda: list(map(self._adopt, parts, specs)))

    def prepare_all_to_all(self, exchange: Exchange) -> Transfer:
        specs = exchange.received
        outgoing, incoming = self._download(exchange), _split(_room_for(specs), specs)

        def move(comm: Comm) -> None:
            requests = [
                start(chunk, peer)
                for start, arrays in ((comm.Irecv, incoming), (comm.Isend, outgoing))
                for peer, array in enumerate(arrays)
                for chunk in _chunks(_bytes(array))
            ]
            MPI.Request.Waitall(requests)

        return Transfer(move, lambda: list(map(self._adopt, incoming, specs)))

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
