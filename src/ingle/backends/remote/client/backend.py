"""The backend whose handles are the ids of tensors on a server."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from ingle.backends.remote import address, blobs, messages
from ingle.backends.remote.client.client import (
    MAX_BATCH_EVENTS,
    Client,
    RemoteHandle,
    client_for,
)
from ingle.backends.remote.client.connection import Answer
from ingle.backends.remote.client.sequencer import RemoteObject, RemoteProgram, only_drops
from ingle.backends.remote.messages import Control, Query, Request
from ingle.core.dtypes import Array, DType, as_dtype
from ingle.core.errors import DeviceError, OutOfMemoryError
from ingle.core.signals import WeakValues
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.kernel_log import KernelRecord, TimingMethod
from ingle.device.records import DTypeUsage, Hardware, MemoryUsage, Stats
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir import codec, ops
from ingle.ir.commit import commit
from ingle.ir.control import with_regions
from ingle.ir.graph import Graph
from ingle.ir.lowering import lower
from ingle.ir.op import Call, Spec

MAX_QUEUED_UPLOAD_BYTES = 2**14
"""A larger array is sent at once, from the caller's memory, and a smaller one is copied."""


@dataclasses.dataclass(frozen=True)
class _Replay:
    run: Kernel
    program: RemoteProgram
    inputs: Sequence[Spec]

    def __call__(self, *operands: Any) -> Any:
        return self.run(*operands)


class RemoteBackend(Backend):
    def __init__(self, selector: Selector, client: Client) -> None:
        hosted = client.connection().welcome.devices
        if selector.ordinal >= len(hosted):
            listed = ", ".join(f"{index} is {each.name}" for index, each in enumerate(hosted))
            raise DeviceError(f"{client.url} has no device {selector.ordinal}: {listed}")
        self._client, self._index = client, selector.ordinal
        self._hosted = hosted[self._index]
        self._programs: WeakValues[bytes, RemoteProgram] = WeakValues()
        """Keyed by the encoded call, because `WeakValues` needs keys that hash in C."""
        self.timing_method = TimingMethod(self._hosted.timing_method)
        self.defers_errors = commit.name in client.connection().welcome.ops
        super().__init__(selector, messages.read_settings(self._hosted.settings))

    def prepare(self, call: Call) -> Kernel | None:
        if self._server_has(call):
            call = with_regions(call, lambda region: lower(region, self._server_has))
            return self._client.kernel(self._program(call), call.inputs)
        if call.op.replaces and self.defers_errors:
            return self.prepare_graph(self._lowered(Graph.of_call(call)))
        return None

    def prepare_in_place(self, call: Call) -> Kernel | None:
        if call.op not in (ops.set_slice, ops.scatter):
            return None
        return self._client.kernel(self._client.update(self._program(call), [0]), call.inputs)

    def _server_has(self, call: Call) -> bool:
        if call.op is commit:
            return self.defers_errors
        return call.op.expand is None or self._client.shares(call.op.name)

    def _lowered(self, graph: Graph) -> Graph:
        return lower(graph, keep=self._server_has, commits=self.defers_errors)

    def _program(self, call: Call) -> RemoteProgram:
        record = codec.encode_call(call)
        program = self._programs.get(key := messages.encode(record))
        if program is None:
            self._programs.put(key, program := self._client.program(self._index, call, record))
        return program

    def prepare_replay(self, graph: Graph) -> Kernel:
        record, constants = codec.encode_graph(self._lowered(graph))
        program = self._client.program(self._index, graph, record, constants)
        return _Replay(self._client.kernel(program, graph.inputs), program, graph.inputs)

    def record_replay(self, replay: Kernel, updated: Sequence[int]) -> Kernel:
        assert isinstance(replay, _Replay)
        return self._client.kernel(self._client.update(replay.program, updated), replay.inputs)

    def upload(self, array: Array) -> RemoteHandle:
        connection = self._client.connection()
        if array.nbytes > (limit := connection.welcome.client_memory):
            raise OutOfMemoryError(
                f"upload: {array.nbytes:,} bytes would pass the server's limit of {limit:,} bytes "
                "of tensors for each client"
            )
        is_small = array.nbytes <= MAX_QUEUED_UPLOAD_BYTES
        handle = self._client.new_handle(connection)
        spec = codec.encode_spec(Spec(array.shape, as_dtype(array.dtype)))
        pieces = blobs.split(array.copy() if is_small else array)
        connection.events.append([*pieces, messages.Upload(handle.id, self._index, spec)])
        if not is_small or len(connection.events) > MAX_BATCH_EVENTS:
            connection.send()
        return handle

    def download(self, handle: RemoteHandle, spec: Spec) -> Array:
        return self.download_all([(handle, spec)])[0]

    def download_all(self, values: Sequence[tuple[RemoteHandle, Spec]]) -> list[Array]:
        buffers = self._ask(messages.Read(self._index, [each.id for each, _ in values])).buffers
        return [codec.from_bytes(b, spec) for b, (_, spec) in zip(buffers, values, strict=True)]

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> RemoteHandle:
        if isinstance(source, RemoteBackend):
            connection = self._client.connection()
            if source._client is self._client:
                moved = self._client.new_handle(connection)
                connection.events.append([messages.Move(moved.id, self._index, handle.id)])
                return moved
            if source._client.url in connection.welcome.peers:
                return self._pull(source, handle, spec)
        return self.upload(source.download(handle, spec))

    def _pull(self, source: RemoteBackend, handle: RemoteHandle, spec: Spec) -> RemoteHandle:
        offer, url = source._client.new_object(), source._client.url
        ticket = source._ask(messages.Offer(source._index, offer.id, handle.id)).reply.answer
        moved = self._client.new_handle(self._client.connection())
        self._ask(messages.Pull(self._index, moved.id, codec.encode_spec(spec), url, ticket))
        return moved

    def _ask(self, request: Request) -> Answer:
        self.stats.round_trips += 1
        return self._client.connection().ask(request)

    def _tell(self, command: messages.Message) -> None:
        connection = self._client.connection()
        connection.events.append([command])
        connection.send()

    def supports_dtype(self, dtype: DType) -> bool:
        return self.dtype_usage(dtype).storage

    def dtype_usage(self, dtype: DType) -> DTypeUsage:
        return self._hosted.dtypes.get(dtype.name, DTypeUsage(storage=False, arithmetic=False))

    def hardware(self) -> Hardware:
        return self._hosted.hardware

    def configure(self, settings: Settings) -> None:
        """The defaults are this client's own. The server's device is shared, and stays as it is."""
        if (self.settings.matmul_precision, settings.matmul_precision) == ("tf32", "full"):
            raise DeviceError(
                f"configure: the server runs {self._hosted.name} with matmul_precision='tf32', "
                "and a client can't change that"
            )
        super().configure(settings)

    def read_stats(self) -> Stats:
        connection = self._client.connection()
        stats = connection.stats
        if stats is None or not only_drops(connection.events.copy()):
            stats = self._ask(Query(self._index, "stats")).reply.stats
        return dataclasses.replace(stats[self._index], round_trips=self.stats.round_trips)

    def flush(self) -> None:
        self._tell(Control(self._index, "flush"))

    def finish_step(self, undo: Callable[[], None]) -> None:
        if self.defers_errors:
            self._client.connection().finish_step(self._index, undo)
        else:
            self.flush()

    def settle_steps(self) -> None:
        if self._client.connection().has_unsettled_steps:
            self.sync()

    def sync(self) -> None:
        self._ask(Query(self._index, "sync"))

    def memory_usage(self) -> MemoryUsage:
        return msgspec.convert(self._ask(Query(self._index, "memory")).reply.answer, MemoryUsage)

    def memory_cleanup(self) -> None:
        self._tell(Control(self._index, "cleanup"))

    @contextlib.contextmanager
    def persistent_allocations(self) -> Iterator[None]:
        events = self._client.connection().events
        events.append([Control(self._index, "persistent")])
        try:
            yield
        finally:
            events.append([Control(self._index, "transient")])

    def profile_start(self) -> RemoteObject:
        window = self._client.new_object()
        self._tell(messages.StartProfile(window.id, self._index))
        return window

    def profile_end(self, window: RemoteObject) -> Callable[[], Sequence[KernelRecord]]:
        self._tell(messages.EndProfile(window.id))

        def read() -> list[KernelRecord]:
            answer = self._ask(messages.ReadProfile(self._index, window.id)).reply.answer
            return msgspec.convert(answer, list[KernelRecord])

        return read


def open_device(selector: Selector) -> RemoteBackend:
    if not selector.variant:
        raise DeviceError("a remote device is named by its server's URL, such as ws://host:7433")
    return RemoteBackend(selector, client_for(selector.variant))


def enumerate_devices(url: str) -> list[Selector]:
    first = address.select(url)
    hosted = client_for(first.variant).connection().welcome.devices
    return [first._replace(ordinal=index) for index in range(len(hosted))]
