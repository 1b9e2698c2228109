"""Collectives through NCCL: GPU to GPU, queued on the member's own stream or a second one."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, cast

from ingle.backends.group.network import Exchange, Network, Transfer
from ingle.backends.group.process_group import ProcessGroup
from ingle.backends.group.world import World
from ingle.core.errors import DeviceError
from ingle.device.backend import Handle
from ingle.ir.op import Spec

_Pointers: TypeAlias = list[int | None]
_Calls: TypeAlias = Sequence[Callable[..., int]]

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


@cache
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


@cache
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

    overlaps = True

    def __init__(self, world: World, group: ProcessGroup) -> None:
        super().__init__(world, group)
        self._cuda = cast(Any, self.member.backend)
        self._nccl = _library()
        with self._cuda.as_current():
            self._communicator = _communicator(world, self.member.backend)
            self._second_stream = self._cuda.runtime.second_stream

    @property
    def channel(self) -> int:
        return self._cuda.runtime.stream  # type: ignore[no-any-return]

    def move_aside(self, move: Callable[[int], None]) -> Callable[[], None]:
        with self._cuda.queue.lock, self._cuda.as_current():
            done = self._second_stream.run(move)

        def join() -> None:
            with self._cuda.queue.lock, self._cuda.as_current():
                self._cuda.runtime.wait_for(done)

        return join

    def prepare_all_reduce(self, exchange: Exchange) -> Transfer:
        results, (source,), (target,) = self._buffers(exchange)
        calls = [
            partial(self._nccl.ncclAllReduce, source, target, *_numbers(spec), _SUM)
            for spec in exchange.sent
            if spec.size
        ]
        return self._transfer(calls, exchange, results)

    def prepare_reduce_scatter(self, exchange: Exchange) -> Transfer:
        results, sources, (target,) = self._buffers(exchange)
        calls = [  # Only the root's target is written.
            partial(self._nccl.ncclReduce, sources[root], target, *_numbers(spec), _SUM, root)
            for root, spec in enumerate(exchange.sent)
            if spec.size
        ]
        return self._transfer(calls, exchange, results)

    def prepare_all_gather(self, exchange: Exchange) -> Transfer:
        results, (source,), targets = self._buffers(exchange)
        calls = [  # Only the root's source is read.
            partial(self._nccl.ncclBroadcast, source, targets[root], spec.nbytes, _BYTE, root)
            for root, spec in enumerate(exchange.received)
            if spec.size
        ]
        return self._transfer(calls, exchange, results)

    def prepare_all_to_all(self, exchange: Exchange) -> Transfer:
        results, sources, targets = self._buffers(exchange)
        calls = [
            partial(function, pointer, spec.nbytes, _BYTE, peer)
            for peer in range(self.world.size)
            for function, pointer, spec in (
                (self._nccl.ncclSend, sources[peer], exchange.sent[peer]),
                (self._nccl.ncclRecv, targets[peer], exchange.received[peer]),
            )
            if spec.size
        ]
        return self._transfer(calls, exchange, results)

    def _buffers(self, exchange: Exchange) -> tuple[list[Handle], _Pointers, _Pointers]:
        """New buffers for the results, the addresses to send from, and those to receive at."""
        results = [self._cuda.allocate(spec) for spec in exchange.received]
        sources = self._pointers(exchange.parts, exchange.sent)
        return results, sources, self._pointers(results, exchange.received)

    def _pointers(self, handles: Sequence[Handle], specs: Sequence[Spec]) -> _Pointers:
        pairs = zip(handles, specs, strict=True)
        return [int(self._cuda.device_pointer(each)) if spec.size else None for each, spec in pairs]

    def _transfer(self, calls: _Calls, exchange: Exchange, results: list[Handle]) -> Transfer:
        # What is sent is held to the end, or the pool could give its memory to the main stream.
        return Transfer(partial(self._batch, calls), lambda _=exchange: results)  # type: ignore[misc]

    def _batch(self, calls: _Calls, stream: int) -> None:
        """Make the calls as one NCCL group. Each still lacks its communicator and stream."""
        with self._cuda.queue.lock, self._cuda.as_current():
            self._nccl.ncclGroupStart()
            try:
                for call in calls:
                    call(self._communicator, stream)
            finally:
                self._nccl.ncclGroupEnd()


def _numbers(spec: Spec) -> tuple[int, int]:
    """A count of elements, and NCCL's name for their type."""
    return spec.size, _DATA_TYPES[spec.dtype.name]
