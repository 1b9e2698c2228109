"""One connection to a server. Any thread queues events, and only the event loop sends them.

So there is no lock, a drop keeps its place among the ops, and Ctrl-C can't cut a message short.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread, current_thread
from typing import NamedTuple

import msgspec
from websockets.exceptions import WebSocketException

from ingle.backends.remote import blobs, messages, transport
from ingle.backends.remote.client.sequencer import Event, Sequencer, only_drops, updaters
from ingle.backends.remote.messages import Fault, ProtocolError, Reply, Request
from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, OutOfMemoryError
from ingle.device.records import Stats


class Answer(NamedTuple):
    reply: Reply
    buffers: list[Array]


class Connection:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.events: deque[Event] = deque()
        self.lost: str | None = None
        """Why the connection ended."""
        self.stats: list[Stats] | None = None
        """What the last reply gave, if nothing has been sent since."""
        self._timeout = transport.server_timeout()
        self._sequencer = Sequencer(self.events)
        self._unanswered: deque[tuple[Future[Answer | None], set[Thread]]] = deque()
        """For each request in flight, its future and the threads whose updates came before it."""
        self._updaters: set[Thread] = set()
        self._pending_faults: dict[Thread, Fault] = {}
        """A failure cancels all threads' updates, so each that made one raises at its next read."""
        self._undos: dict[int, tuple[int, Callable[[], None]]] = {}
        """For each step that may yet turn out to have failed, its device and its undo."""
        self._next_step = itertools.count().__next__
        self._sending = asyncio.Lock()
        transport.spawn(self._open(transport.authorization("Bearer", token))).result()

    def send(self) -> None:
        """Send what is queued. This waits for the network to take it, but not for the server."""
        self._check_alive()
        transport.spawn(self._send_queued()).result()
        self._check_alive()

    def finish_step(self, device: int, undo: Callable[[], None]) -> None:
        step = self._next_step()
        self.events.append([messages.FinishStep(step, device)])
        self._undos[step] = device, undo
        self.send()

    @property
    def has_unsettled_steps(self) -> bool:
        return bool(self._undos)

    def ask(self, request: Request) -> Answer:
        """Send what is queued and then a request, and wait for the reply."""
        self._check_alive()
        waiter: Future[Answer | None] = Future()
        waits = messages.waits_for_device(request)
        earlier = self._undos.copy() if waits else {}
        transport.spawn(self._send_queued((request, waiter)))
        answer = waiter.result()
        if answer is None:
            raise self._loss()
        pending = self._pending_faults.pop(current_thread(), None) if waits else None
        if fault := answer.reply.fault or pending:
            raise fault.error()
        for step, (device, _) in earlier.items():
            if device == request.device:
                self._undos.pop(step, None)
        return answer

    def _check_alive(self) -> None:
        if self.lost:
            raise self._loss()

    def _loss(self) -> DeviceError:
        return DeviceError(f"lost the server at {self.url}, and the tensors on it: {self.lost}")

    async def _open(self, credential: str) -> None:
        self._socket = await transport.dial(self.url, credential, self._timeout)
        try:
            greeting = await transport.receive(self._socket, self._timeout)
            (self.welcome,) = messages.decode_welcome(greeting)
        except (OSError, WebSocketException, msgspec.DecodeError, ProtocolError) as error:
            self._socket.transport.abort()
            reason = transport.explain(error, self._timeout)
            raise DeviceError(f"{self.url} didn't accept the connection: {reason}") from None
        self._task = asyncio.create_task(self._run_until_lost())

    async def _run_until_lost(self) -> None:
        self._end(await transport.until_first_ends(self._listen(), self._send_heartbeats()))

    def _end(self, error: BaseException | None) -> None:
        self.lost = self.lost or transport.explain(error, self._timeout)
        self._socket.transport.abort()
        self.events.clear()
        while self._unanswered:
            self._unanswered.popleft()[0].set_result(None)

    async def _listen(self) -> None:
        assembly = blobs.Assembly()
        async for reply in transport.replies(self._socket, self._timeout, assembly):
            self._deliver(reply, assembly)

    def _deliver(self, reply: Reply, assembly: blobs.Assembly) -> None:
        waiter, threads = self._unanswered[0]
        if reply.fault:
            self._pending_faults.update(dict.fromkeys(threads, reply.fault))
            for thread in list(self._pending_faults):
                if not thread.is_alive():
                    self._pending_faults.pop(thread, None)
        try:
            buffers = assembly.take()
        except OutOfMemoryError as error:
            buffers, reply.fault = [], Fault.of(error, "read")
        self.stats = reply.stats
        for step in reply.failed_steps:
            if found := self._undos.pop(step, None):
                found[1]()
        self._unanswered.popleft()
        waiter.set_result(Answer(reply, buffers))

    async def _send_heartbeats(self) -> None:
        """Also sends what an idle program has left queued, such as the tensors that it dropped."""
        while True:
            queued = len(self.events), id(self.events[-1]) if self.events else None
            await asyncio.sleep(transport.HEARTBEAT_SECONDS)
            if self.events and queued == (len(self.events), id(self.events[-1])):
                await self._send_queued()
            await self._socket.send(messages.HEARTBEAT)

    async def _send_queued(
        self, question: tuple[Request, Future[Answer | None]] | None = None
    ) -> None:
        async with self._sending:
            # This list keeps the programs alive, so no `Forget` can overtake their launches.
            events = [self.events.popleft() for _ in range(len(self.events))]
            self._updaters |= updaters(events)
            if question:
                request, waiter = question
                threads = self._updaters.copy() if messages.waits_for_device(request) else set()
                self._updaters -= threads
                events.append([request])
                self._unanswered.append((waiter, threads))
            if self.lost:  # Lost since the caller checked: wake it, as no reply will.
                self._end(None)
                return
            if not only_drops(events):
                self.stats = None
            try:
                for message in blobs.pack(self._sequencer.translate(events)):
                    await self._socket.send(message)
            except Exception as error:  # Whatever it was, the server has missed something.
                self._end(error)
