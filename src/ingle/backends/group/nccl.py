"""Collectives through NCCL: GPU to GPU, queued on the member's own stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any, cast

from ingle.backends.group.collectives import ByRank
from ingle.backends.group.network import Network, Transfer
from ingle.backends.group.team import Team
from ingle.backends.group.world import World
from ingle.core.errors import DeviceError
from ingle.device.backend import Handle
from ingle.ir.op import Spec

_SUM = 0
_BYTE = 1
_DATA_TYPES = {"int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float32": 7, "float64": 8}


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


_INT, _COUNT, _POINTER = ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p
_QUEUE = (_POINTER, _POINTER)  # The communicator and the stream.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ncclGetUniqueId": (ctypes.POINTER(_UniqueId),),
    "ncclCommInitRank": (ctypes.POINTER(_POINTER), _INT, _UniqueId, _INT),
    "ncclAllReduce": (_POINTER, _POINTER, _COUNT, _INT, _INT, *_QUEUE),
    "ncclReduce": (_POINTER, _POINTER, _COUNT, _INT, _INT, _INT, *_QUEUE),
    "ncclBroadcast": (_POINTER, _POINTER, _COUNT, _INT, _INT, *_QUEUE),
    "ncclSend": (_POINTER, _COUNT, _INT, _INT, *_QUEUE),
    "ncclRecv": (_POINTER, _COUNT, _INT, _INT, *_QUEUE),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
}


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        library = ctypes.CDLL(load_nvidia_dynamic_lib("nccl").abs_path)
    except DynamicLibNotFoundError as error:
        raise DeviceError("group_mpi on cuda needs NCCL: pip install nvidia-nccl-cu13") from error

    def check(result: int, function: Any, arguments: Any) -> int:
        if result:
            kind, detail = library.ncclGetErrorString(result), library.ncclGetLastError(None)
            raise DeviceError(f"{function.__name__}: {kind.decode()}. {detail.decode()}")
        return result

    library.ncclGetErrorString.restype = library.ncclGetLastError.restype = ctypes.c_char_p
    for name, arguments in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = arguments, check
    return library


@functools.cache
def _communicator(world: World, device: object) -> ctypes.c_void_p:
    """One for each GPU, for the life of the process. The GPU's context must be current."""
    unique, communicator = _UniqueId(), ctypes.c_void_p()
    if world.rank == 0:
        _library().ncclGetUniqueId(unique)
    unique = _UniqueId.from_buffer_copy(world.broadcast(bytes(unique)))
    _library().ncclCommInitRank(communicator, world.size, unique, world.rank)
    return communicator


class Nccl(Network):
    """NCCL's own all-gather and reduce-scatter need equal parts. A batch of broadcasts or of
    reductions, one rooted at each rank, does the same for parts of any size.

    Every pointer is taken before a batch opens, because taking one may launch kernels.
    """

    def __init__(self, world: World, team: Team) -> None:
        super().__init__(world, team)
        self._cuda = cast(Any, self.member.backend)
        self._nccl = _library()
        with self._cuda.as_current():
            self._communicator = _communicator(world, self.member.backend)

    def sum(self, term: Handle, spec: Spec) -> Transfer[Handle]:
        total = self._cuda.allocate(spec)
        source, target = self._pointers([term, total], [spec, spec])

        def transfer() -> Handle:
            with self._batch() as queue:
                if spec.size:
                    self._nccl.ncclAllReduce(source, target, *_numbers(spec), _SUM, *queue)
            return total

        return transfer

    def sum_own(self, terms: ByRank[Handle], specs: ByRank[Spec]) -> Transfer[Handle]:
        own = specs[self.member.rank]
        total = self._cuda.allocate(own)
        *sources, target = self._pointers([*terms, total], [*specs, own])

        def transfer() -> Handle:
            with self._batch() as queue:
                for root, (source, spec) in enumerate(zip(sources, specs, strict=True)):
                    if spec.size:  # Only the root's target is written.
                        self._nccl.ncclReduce(source, target, *_numbers(spec), _SUM, root, *queue)
            return total

        return transfer

    def gather(self, part: Handle, specs: ByRank[Spec]) -> Transfer[ByRank[Handle]]:
        parts = [self._cuda.allocate(spec) for spec in specs]
        *targets, source = self._pointers([*parts, part], [*specs, specs[self.member.rank]])

        def transfer() -> ByRank[Handle]:
            with self._batch() as queue:
                for root, (target, spec) in enumerate(zip(targets, specs, strict=True)):
                    if spec.size:  # Only the root's source is read.
                        self._nccl.ncclBroadcast(source, target, spec.nbytes, _BYTE, root, *queue)
            return parts

        return transfer

    def exchange(
        self, parts: ByRank[Handle], sent: ByRank[Spec], received: ByRank[Spec]
    ) -> Transfer[ByRank[Handle]]:
        results = [self._cuda.allocate(spec) for spec in received]
        sources, targets = self._pointers(parts, sent), self._pointers(results, received)

        def transfer() -> ByRank[Handle]:
            with self._batch() as queue:
                for peer in range(self.world.size):
                    if sent[peer].size:
                        self._nccl.ncclSend(sources[peer], sent[peer].nbytes, _BYTE, peer, *queue)
                    if received[peer].size:
                        self._nccl.ncclRecv(
                            targets[peer], received[peer].nbytes, _BYTE, peer, *queue
                        )
            return results

        return transfer

    def _pointers(self, handles: ByRank[Handle], specs: ByRank[Spec]) -> list[int | None]:
        pairs = zip(handles, specs, strict=True)
        return [int(self._cuda.device_pointer(each)) if spec.size else None for each, spec in pairs]

    @contextlib.contextmanager
    def _batch(self) -> Iterator[tuple[ctypes.c_void_p, int]]:
        with self._cuda.queue.lock, self._cuda.as_current():
            self._nccl.ncclGroupStart()
            try:
                yield self._communicator, self._cuda.runtime.stream
            finally:
                self._nccl.ncclGroupEnd()


def _numbers(spec: Spec) -> tuple[int, int]:
    """A count of elements, and NCCL's name for their type."""
    return spec.size, _DATA_TYPES[spec.dtype.name]
